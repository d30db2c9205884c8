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

// Up to this size, a hash is cheaper than a further message for it.
constexpr size_t kMaxEagerlyHashed = size_t{1} << 20U;

PieceLabel label_of(const TapPiece& piece) {
  return {piece.name, piece.samples, piece.placement, piece.values.dtype(), piece.values.shape()};
}

PieceLabel label_with_rows(const TapPiece& piece) {
  PieceLabel label = label_of(piece);
  label.has_varied_rows = has_varied_rows(piece.values);
  return label;
}

}  // namespace

TapExchange::TapExchange(RunGroup& group, int ranks_per_forward, TapSelection selection, Receiver receiver,
                         size_t budget_bytes)
    : group_(group),
      ranks_per_forward_(ranks_per_forward),
      selection_(std::move(selection)),
      receiver_(std::move(receiver)),
      budget_bytes_(budget_bytes) {}

bool TapExchange::wants(std::string_view tap) const { return is_selected(selection_, name_of(tap)); }

std::string TapExchange::name_of(std::string_view tap) const { return renamed_tap(renames_, tap); }

void TapExchange::add(TapPiece piece) {
  if (!renames_.empty()) piece.name = name_of(piece.name);
  const size_t whole_bytes = label_of(piece).whole_bytes();
  note_heap_turnover(whole_bytes);
  if (group_.size() == 1) {
    std::vector<AnnouncedTap> alone(1);
    alone[0].pieces.push_back({0, label_with_rows(piece), std::move(piece.values)});
    receiver_(std::move(alone));
    return;
  }
  // The whole size is equal on all ranks, so they all exchange at the same tap.
  unsent_bytes_ += whole_bytes;
  added_since_waiting_ += piece.values.bytes().size();
  unsent_.push_back(std::move(piece));
  if (unsent_bytes_ > budget_bytes_) meet_peers();
}

void TapExchange::meet_peers() {
  if (group_.size() == 1) return;
  exchange(false);
  wait_for_slower_ranks();
}

void TapExchange::wait_for_slower_ranks() {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kStallTimeout{1};
  // A later pipeline stage makes no taps until this rank has finished, so one timeout is enough.
  if (added_since_waiting_ <= budget_bytes_ ||
      (passes_on_incomplete_ && stalled_at_ == announced_by_slowest_))
    return;
  added_since_waiting_ = 0;
  Clock::time_point advanced = Clock::now();
  while (std::reduce(unmatched_.begin(), unmatched_.end()) > budget_bytes_) {
    if (Clock::now() - advanced > kStallTimeout) {
      stalled_at_ = announced_by_slowest_;
      return;
    }
    const size_t before = announced_by_slowest_;
    exchange(false);
    if (announced_by_slowest_ > before) advanced = Clock::now();
  }
}

void TapExchange::note_progress(const std::vector<Manifest>& manifests) {
  const size_t rank = group_.rank();
  announced_.resize(manifests.size());
  for (size_t peer = 0; peer < manifests.size(); ++peer) announced_[peer] += manifests[peer].pieces.size();
  for (const PieceLabel& label : manifests[rank].pieces) unmatched_.push_back(label.bytes());
  announced_by_slowest_ = announced_[rank];
  for (size_t peer = 0; peer < manifests.size(); ++peer) {
    if (peer / ranks_per_forward_ == rank / ranks_per_forward_ && !manifests[peer].done)
      announced_by_slowest_ = std::min(announced_by_slowest_, announced_[peer]);
  }
  while (unmatched_.size() > announced_[rank] - announced_by_slowest_) unmatched_.pop_front();
}

void TapExchange::finish_batch() {
  if (group_.size() == 1) return;
  while (!exchange(true)) {
  }
  announced_.clear();
  stalled_at_.reset();
  waiting_bytes_ = 0;
  waiting_by_name_.clear();
  std::vector<AnnouncedTap> incomplete;
  std::ranges::move(std::exchange(waiting_, {}), std::back_inserter(incomplete));
  if (!incomplete.empty()) receiver_(std::move(incomplete));
}

bool TapExchange::exchange(bool done) {
  std::vector<TapPiece> own = std::exchange(unsent_, {});
  unsent_bytes_ = 0;
  Manifest mine{done};
  for (const TapPiece& piece : own) {
    PieceLabel& label = mine.pieces.emplace_back(label_with_rows(piece));
    if (label.bytes() <= kMaxEagerlyHashed) label.hash = wide_checksum(piece.values.bytes());
  }
  std::vector<Manifest> manifests;
  note_collective(kTapExchange);
  for (const std::string& message : group_.share(encode(std::move(mine))))
    manifests.push_back(decode_manifest(message));
  note_collective("");
  note_progress(manifests);

  std::vector<AnnouncedTap> complete;
  for (int rank = 0; rank < group_.size(); ++rank) {
    std::vector<PieceLabel>& labels = manifests[rank].pieces;
    for (size_t i = 0; i < labels.size(); ++i)
      collect({rank, std::move(labels[i]), rank == group_.rank() ? std::move(own[i].values) : Array()},
              complete);
  }
  if (passes_on_incomplete_) release_oldest(complete);
  if (!complete.empty()) receiver_(std::move(complete));
  return std::ranges::all_of(manifests, &Manifest::done);
}

void TapExchange::release_oldest(std::vector<AnnouncedTap>& due) {
  // Ranks that make the same taps are up to a budget and two taps apart, and those taps should stay whole.
  const size_t most_bytes = 2 * budget_bytes_ * group_.size();
  const size_t fewest_taps = size_t{3} * group_.size() / ranks_per_forward_;
  for (auto tap = waiting_.begin();
       tap != waiting_.end() && waiting_bytes_ > most_bytes && waiting_.size() > fewest_taps;) {
    if (is_output(tap->label().name)) {
      ++tap;
      continue;
    }
    for (const AnnouncedTap::Piece& each : tap->pieces) waiting_bytes_ -= each.label.bytes();
    waiting_by_name_.erase({tap->label().samples.begin, tap->label().name});
    due.push_back(std::move(*tap));
    tap = waiting_.erase(tap);
  }
}

void TapExchange::collect(AnnouncedTap::Piece piece, std::vector<AnnouncedTap>& complete) {
  const auto [entry, is_new] = waiting_by_name_.try_emplace({piece.label.samples.begin, piece.label.name});
  if (is_new) entry->second = waiting_.emplace(waiting_.end());
  std::vector<AnnouncedTap::Piece>& pieces = entry->second->pieces;
  const auto place = std::ranges::upper_bound(pieces, piece.rank, {}, &AnnouncedTap::Piece::rank);
  waiting_bytes_ += piece.label.bytes();
  pieces.insert(place, std::move(piece));
  if (pieces.size() < ranks_per_forward_) return;
  for (const AnnouncedTap::Piece& each : pieces) waiting_bytes_ -= each.label.bytes();
  complete.push_back(std::move(*entry->second));
  waiting_.erase(entry->second);
  waiting_by_name_.erase(entry);
}

}  // namespace lockstep
