#include "execute/tap_exchange.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

#include "compare/tap_name.h"
#include "core/whereabouts.h"

namespace lockstep {
namespace {

// The same on every rank of a forward, unlike the piece's own size. So they all stop to exchange at the
// same tap, and none is left waiting in one of the model's collectives.
size_t whole_bytes(const TapPiece& piece) {
  Shape shape = piece.values.shape();
  for (const Shard& shard : piece.placement.shards) shape.at(shard.axis) = shard.extent;
  return element_count(shape) * size_of(piece.values.dtype());
}

// Where in which rank's payload some bytes travel. Equal bytes travel once.
class Routes {
 public:
  struct Route {
    size_t rank = 0;
    size_t piece = 0;
    size_t offset = 0;
  };

  explicit Routes(const std::vector<Manifest>& manifests) : payload_bytes_(manifests.size()) {
    constexpr size_t kAlignment = 16;
    for (size_t rank = 0; rank < manifests.size(); ++rank) {
      for (size_t i = 0; i < manifests[rank].pieces.size(); ++i) {
        const PieceLabel& label = manifests[rank].pieces[i];
        if (!routes_.try_emplace(label.digest, Route{rank, i, payload_bytes_[rank]}).second) continue;
        const size_t bytes = element_count(label.shape) * size_of(label.dtype);
        payload_bytes_[rank] += (bytes + kAlignment - 1) / kAlignment * kAlignment;
      }
    }
  }

  const Route& of(const PieceLabel& label) const { return routes_.at(label.digest); }
  Array empty_payload(size_t rank) const {
    return {DType::uint8, {static_cast<int64_t>(payload_bytes_[rank])}};
  }

 private:
  std::map<PieceLabel::Digest, Route> routes_;
  std::vector<size_t> payload_bytes_;
};

Array view_of(const Array& owner, size_t offset, const PieceLabel& label) {
  return {label.dtype, label.shape, {std::make_shared<Array>(owner), owner.bytes().data() + offset}};
}

}  // namespace

TapExchange::TapExchange(Team& team, int ranks_per_forward, TapSelection selection, Receiver receiver,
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
  if (team_.size() == 1) {
    receiver_({{0, std::move(piece)}});
    return;
  }
  unsent_bytes_ += whole_bytes(piece);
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
  for (const PieceLabel& label : manifests[rank].pieces)
    lead_.push_back(element_count(label.shape) * size_of(label.dtype));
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
  for (const std::vector<RankPiece>& pieces : std::exchange(waiting_, {})) receiver_(pieces);
}

bool TapExchange::exchange(bool done) {
  const std::vector<TapPiece> own = std::exchange(unsent_, {});
  unsent_bytes_ = 0;
  Manifest mine{done};
  for (const TapPiece& piece : own) mine.pieces.push_back(PieceLabel::of(piece));
  std::vector<Manifest> manifests;
  note_collective("the exchange of taps");
  for (const std::string& message : team_.share(encode(std::move(mine))))
    manifests.push_back(decode_manifest(message));
  note_progress(manifests);
  const Routes routes(manifests);

  std::vector<Array> payloads(manifests.size());
  if (const size_t rank = team_.rank(); rank > 0) {
    const Array payload = routes.empty_payload(rank);
    for (size_t i = 0; i < own.size(); ++i) {
      const Routes::Route& route = routes.of(manifests[rank].pieces[i]);
      if (route.rank == rank) std::ranges::copy(own[i].values.bytes(), payload.bytes().data() + route.offset);
    }
    team_.send(0, payload.bytes());
  } else {
    for (int peer = 1; peer < team_.size(); ++peer) {
      payloads[peer] = routes.empty_payload(peer);
      team_.receive(peer, payloads[peer].bytes());
    }
  }
  note_collective("");

  for (int rank = 0; team_.rank() == 0 && rank < team_.size(); ++rank) {
    for (const PieceLabel& label : manifests[rank].pieces) {
      const Routes::Route& route = routes.of(label);
      const Array values = route.rank == 0 ? view_of(own[route.piece].values, 0, label)
                                           : view_of(payloads[route.rank], route.offset, label);
      collect({rank, {label.name, label.samples, label.placement, values}});
    }
  }
  return std::ranges::all_of(manifests, &Manifest::done);
}

void TapExchange::collect(RankPiece piece) {
  const auto [entry, is_new] = waiting_by_name_.try_emplace({piece.piece.samples.begin, piece.piece.name});
  if (is_new) entry->second = waiting_.emplace(waiting_.end());
  std::vector<RankPiece>& pieces = *entry->second;
  pieces.push_back(std::move(piece));
  if (pieces.size() < ranks_per_forward_) return;
  std::ranges::sort(pieces, {}, &RankPiece::rank);
  receiver_(pieces);
  waiting_.erase(entry->second);
  waiting_by_name_.erase(entry);
}

}  // namespace lockstep
