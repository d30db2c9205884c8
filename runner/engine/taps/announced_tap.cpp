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
  // The same bytes may have arrived with another shape or dtype.
  const bool fits = owner.dtype() == label.dtype && owner.shape() == label.shape;
  const Array values =
      fits ? owner : Array(label.dtype, label.shape, {std::make_shared<Array>(owner), owner.bytes().data()});
  return {piece.rank, {label.name, label.samples, label.placement, values}};
}

// The messages of one delivery. All ranks compute the same list, in the same order.
class Delivery {
 public:
  explicit Delivery(int rank) : rank_(rank) {}

  void add(const AnnouncedTap& tap, int to) {
    for (const AnnouncedTap::Piece& piece : tap.pieces) {
      if (piece.rank == to && !piece.is_duplicate)
        available_.try_emplace({to, piece.label.hash.value()}, piece.values);
    }
    for (const AnnouncedTap::Piece& piece : tap.pieces) {
      if (piece.is_duplicate) continue;
      const auto [entry, must_send] = available_.try_emplace({to, piece.label.hash.value()});
      if (must_send && piece.rank == rank_) outgoing_.push_back({to, piece.values.bytes()});
      if (!must_send || to != rank_) continue;
      entry->second = Array(piece.label.dtype, piece.label.shape);
      incoming_.push_back({piece.rank, entry->second.bytes()});
      awaited_.push_back(&piece.label);
    }
  }

  void send(RunGroup& group) const {
    note_collective(kTapExchange);
    group.exchange(outgoing_, incoming_);
    note_collective("");
    for (size_t i = 0; i < incoming_.size(); ++i) {
      if (wide_checksum(incoming_[i].bytes) != awaited_[i]->hash)
        throw std::runtime_error("a piece of '" + awaited_[i]->name + "' did not arrive as it was sent");
    }
  }

  const Array& arrived(const AnnouncedTap::Piece& piece) const {
    return piece.rank == rank_ && !piece.is_duplicate ? piece.values
                                                      : available_.at({rank_, piece.label.hash.value()});
  }

 private:
  int rank_;
  // The bytes that each rank has or will receive, by rank and hash. Only this rank's entries have values.
  std::map<std::pair<int, PieceLabel::Hash>, Array> available_;
  std::vector<RunGroup::Parcel> outgoing_;
  std::vector<RunGroup::Parcel> incoming_;
  std::vector<const PieceLabel*> awaited_;
};

}  // namespace

size_t AnnouncedTap::bytes() const {
  std::set<PieceLabel::Hash> seen;
  size_t total = 0;
  for (const Piece& piece : pieces)
    total += !piece.label.hash || seen.insert(*piece.label.hash).second ? piece.label.bytes() : 0;
  return total;
}

void add_hashes(RunGroup& group, std::span<AnnouncedTap> taps) {
  if (group.size() == 1) return;
  std::vector<AnnouncedTap::Piece*> lacking;
  Manifest own;
  for (AnnouncedTap& tap : taps) {
    for (AnnouncedTap::Piece& piece : tap.pieces) {
      if (piece.label.hash) continue;
      lacking.push_back(&piece);
      if (piece.rank == group.rank()) own.pieces.emplace_back().hash = wide_checksum(piece.values.bytes());
    }
  }
  if (lacking.empty()) return;
  note_collective(kTapExchange);
  const std::vector<std::string> messages = group.share(encode(std::move(own)));
  note_collective("");
  for (int rank = 0; rank < group.size(); ++rank) {
    const Manifest theirs = decode_manifest(messages[rank]);
    size_t next = 0;
    for (AnnouncedTap::Piece* piece : lacking) {
      if (piece->rank == rank) piece->label.hash = theirs.pieces.at(next++).hash;
    }
  }
}

std::vector<std::vector<RankPiece>> deliver(RunGroup& group, std::span<const AnnouncedTap> taps,
                                            std::span<const int> to) {
  Delivery delivery(group.rank());
  if (group.size() > 1) {
    for (size_t i = 0; i < taps.size(); ++i) delivery.add(taps[i], to[i]);
    delivery.send(group);
  }
  std::vector<std::vector<RankPiece>> delivered(taps.size());
  for (size_t i = 0; i < taps.size(); ++i) {
    if (to[i] != group.rank()) continue;
    for (const AnnouncedTap::Piece& piece : taps[i].pieces)
      delivered[i].push_back(with_values(piece, delivery.arrived(piece)));
  }
  return delivered;
}

void deliver_to_first(RunGroup& group, std::vector<AnnouncedTap> taps,
                      const std::function<void(size_t, const std::vector<RankPiece>&)>& receive) {
  add_hashes(group, taps);
  for (size_t first = 0; first < taps.size();) {
    size_t count = 0;
    for (size_t bytes = 0; first + count < taps.size() && bytes < kTapBudgetBytes; ++count)
      bytes += taps[first + count].bytes();
    const auto delivered = deliver(group, std::span(taps).subspan(first, count), std::vector<int>(count));
    for (size_t i = 0; group.rank() == 0 && i < count; ++i) receive(first + i, delivered[i]);
    first += count;
  }
}

}  // namespace lockstep
