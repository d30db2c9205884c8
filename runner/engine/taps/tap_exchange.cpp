#include "taps/tap_exchange.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

#include "cases/tap_name.h"
#include "core/checksum.h"
#include "core/progress_marker.h"
#include "os/heap.h"

namespace lockstep {
namespace {

// Without its digest.
PieceLabel label_of(const TapPiece& piece) {
  return {piece.name, piece.samples, piece.placement, piece.values.dtype(), piece.values.shape()};
}

}  // namespace

TapExchange::TapExchange(RunGroup& team, int ranks_per_forward, TapSelection selection, Receiver receiver,
                         size_t budget_bytes)
    : team_(team),
      ranks_per_forward_(ranks_per_forward),
      selection_(std::move(selection)),
      receiver_(std::move(receiver)),
      budget_bytes_(budget_bytes) {}

bool TapExchange::wants(std::string_view tap) const { return is_selected(selection_, name_of(tap)); }

std::string TapExchange::name_of(std::string_view tap) const {
  return is_output(tap) ? std::string(tap) : renamed(renames_, tap);
}

void TapExchange::add(TapPiece piece) {
  if (!renames_.empty()) piece.name = name_of(piece.name);
  const size_t whole_bytes = label_of(piece).whole_bytes();
  note_heap_turnover(whole_bytes);
  if (team_.size() == 1) {
    std::vector<AnnouncedTap> alone(1);
    alone[0].pieces.push_back({0, label_of(piece), std::move(piece.values)});
    receiver_(std::move(alone));
    return;
  }
  // So all ranks stop to exchange at the same tap, and none is left waiting in one of the model's
  // collectives.
  unsent_bytes_ += whole_bytes;
  added_since_waiting_ += piece.values.bytes().size();
  unsent_.push_back(std::move(piece));
  if (unsent_bytes_ > budget_bytes_) meet_peers();
}

void TapExchange::meet_peers() {
  if (team_.size() == 1) return;
  exchange(false);
  wait_for_slower_ranks();
}

// Only for as long as they advance: they may themselves be waiting for this rank, in the model.
void TapExchange::wait_for_slower_ranks() {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kPatience{1};
  if (added_since_waiting_ <= budget_bytes_) return;
  added_since_waiting_ = 0;
  Clock::time_point advanced = Clock::now();
  while (std::reduce(lead_.begin(), lead_.end()) > budget_bytes_ && Clock::now() - advanced < kPatience) {
    const size_t before = given_by_slowest_;
    exchange(false);
    if (given_by_slowest_ > before) advanced = Clock::now();
  }
}

void TapExchange::note_progress(const std::vector<Manifest>& manifests) {
  const size_t rank = team_.rank();
  given_.resize(manifests.size());
  for (size_t peer = 0; peer < manifests.size(); ++peer) given_[peer] += manifests[peer].pieces.size();
  for (const PieceLabel& label : manifests[rank].pieces) lead_.push_back(label.bytes());
  given_by_slowest_ = given_[rank];
  for (size_t peer = 0; peer < manifests.size(); ++peer) {
    if (peer / ranks_per_forward_ == rank / ranks_per_forward_ && !manifests[peer].done)
      given_by_slowest_ = std::min(given_by_slowest_, given_[peer]);
  }
  while (lead_.size() > given_[rank] - given_by_slowest_) lead_.pop_front();
}

void TapExchange::finish_batch() {
  if (team_.size() == 1) return;
  while (!exchange(true)) {
  }
  given_.clear();
  waiting_by_name_.clear();
  std::vector<AnnouncedTap> incomplete;
  std::ranges::move(std::exchange(waiting_, {}), std::back_inserter(incomplete));
  if (!incomplete.empty()) receiver_(std::move(incomplete));
}

bool TapExchange::exchange(bool done) {
  std::vector<TapPiece> own = std::exchange(unsent_, {});
  unsent_bytes_ = 0;
  Manifest mine{done};
  for (const TapPiece& piece : own)
    mine.pieces.emplace_back(label_of(piece)).digest = wide_checksum(piece.values.bytes());
  std::vector<Manifest> manifests;
  note_collective(kTapExchange);
  for (const std::string& message : team_.share(encode(std::move(mine))))
    manifests.push_back(decode_manifest(message));
  note_collective("");
  note_progress(manifests);

  std::vector<AnnouncedTap> complete;
  for (int rank = 0; rank < team_.size(); ++rank) {
    std::vector<PieceLabel>& labels = manifests[rank].pieces;
    for (size_t i = 0; i < labels.size(); ++i)
      collect({rank, std::move(labels[i]), rank == team_.rank() ? std::move(own[i].values) : Array()},
              complete);
  }
  if (!complete.empty()) receiver_(std::move(complete));
  return std::ranges::all_of(manifests, &Manifest::done);
}

void TapExchange::collect(AnnouncedTap::Piece piece, std::vector<AnnouncedTap>& complete) {
  const auto [entry, is_new] = waiting_by_name_.try_emplace({piece.label.samples.begin, piece.label.name});
  if (is_new) entry->second = waiting_.emplace(waiting_.end());
  std::vector<AnnouncedTap::Piece>& pieces = entry->second->pieces;
  const auto place = std::ranges::upper_bound(pieces, piece.rank, {}, &AnnouncedTap::Piece::rank);
  pieces.insert(place, std::move(piece));
  if (pieces.size() < ranks_per_forward_) return;
  complete.push_back(std::move(*entry->second));
  waiting_.erase(entry->second);
  waiting_by_name_.erase(entry);
}

}  // namespace lockstep
