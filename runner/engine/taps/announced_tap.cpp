#include "taps/announced_tap.h"

#include <map>
#include <set>
#include <stdexcept>

#include "core/checksum.h"
#include "core/progress_marker.h"

namespace lockstep {
namespace {

RankPiece with_values(const AnnouncedTap::Piece& piece, const Array& owner) {
  const PieceLabel& label = piece.label;
  // The same bytes may have come under another shape or type.
  const bool fits = owner.dtype() == label.dtype && owner.shape() == label.shape;
  const Array values =
      fits ? owner : Array(label.dtype, label.shape, {std::make_shared<Array>(owner), owner.bytes().data()});
  return {piece.rank, {label.name, label.samples, label.placement, values}};
}

// The messages of one delivery. All ranks work them out alike, and in the same order.
class Shipment {
 public:
  explicit Shipment(int rank) : rank_(rank) {}

  void add(const AnnouncedTap& tap, int to) {
    for (const AnnouncedTap::Piece& piece : tap.pieces) {
      if (piece.rank == to && !piece.is_spare) there_.try_emplace({to, piece.label.digest}, piece.values);
    }
    for (const AnnouncedTap::Piece& piece : tap.pieces) {
      if (piece.is_spare) continue;
      const auto [entry, must_travel] = there_.try_emplace({to, piece.label.digest});
      if (must_travel && piece.rank == rank_) outgoing_.push_back({to, piece.values.bytes()});
      if (!must_travel || to != rank_) continue;
      entry->second = Array(piece.label.dtype, piece.label.shape);
      incoming_.push_back({piece.rank, entry->second.bytes()});
      awaited_.push_back(&piece.label);
    }
  }

  void make(RunGroup& team) const {
    note_collective(kTapExchange);
    team.trade(outgoing_, incoming_);
    note_collective("");
    for (size_t i = 0; i < incoming_.size(); ++i) {
      if (wide_checksum(incoming_[i].bytes) != awaited_[i]->digest)
        throw std::runtime_error("a piece of '" + awaited_[i]->name + "' did not arrive as it was sent");
    }
  }

  const Array& arrived(const AnnouncedTap::Piece& piece) const {
    return piece.rank == rank_ && !piece.is_spare ? piece.values : there_.at({rank_, piece.label.digest});
  }

 private:
  int rank_;
  // By a rank and the bytes that it has or will get. Only this rank's have their values.
  std::map<std::pair<int, PieceLabel::ReportSummary>, Array> there_;
  std::vector<RunGroup::Parcel> outgoing_;
  std::vector<RunGroup::Parcel> incoming_;
  std::vector<const PieceLabel*> awaited_;
};

}  // namespace

size_t AnnouncedTap::bytes() const {
  std::set<PieceLabel::ReportSummary> seen;
  size_t total = 0;
  for (const Piece& piece : pieces) total += seen.insert(piece.label.digest).second ? piece.label.bytes() : 0;
  return total;
}

std::vector<std::vector<RankPiece>> deliver(RunGroup& team, std::span<const AnnouncedTap> taps,
                                            std::span<const int> to) {
  Shipment shipment(team.rank());
  if (team.size() > 1) {
    for (size_t i = 0; i < taps.size(); ++i) shipment.add(taps[i], to[i]);
    shipment.make(team);
  }
  std::vector<std::vector<RankPiece>> delivered(taps.size());
  for (size_t i = 0; i < taps.size(); ++i) {
    if (to[i] != team.rank()) continue;
    for (const AnnouncedTap::Piece& piece : taps[i].pieces)
      delivered[i].push_back(with_values(piece, shipment.arrived(piece)));
  }
  return delivered;
}

void deliver_to_first(RunGroup& team, std::span<const AnnouncedTap> taps,
                      const std::function<void(size_t, const std::vector<RankPiece>&)>& receive) {
  for (size_t first = 0; first < taps.size();) {
    size_t count = 0;
    for (size_t bytes = 0; first + count < taps.size() && bytes < kTapBudgetBytes; ++count)
      bytes += taps[first + count].bytes();
    const auto delivered = deliver(team, taps.subspan(first, count), std::vector<int>(count));
    for (size_t i = 0; team.rank() == 0 && i < count; ++i) receive(first + i, delivered[i]);
    first += count;
  }
}

}  // namespace lockstep
