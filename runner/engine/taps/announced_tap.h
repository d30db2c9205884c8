#pragma once

#include <functional>
#include <span>
#include <vector>

#include "comm/run_group.h"
#include "compare/assembly.h"
#include "taps/manifest.h"

namespace lockstep {

// How many bytes of taps a rank buffers before it exchanges them.
inline constexpr size_t kTapBudgetBytes = size_t{16} << 20U;
// How a timeout message names the wait of a rank that is exchanging taps.
inline constexpr std::string_view kTapExchange = "the exchange of taps";

// One forward's tap. Every rank of the group knows its pieces, but their values are still on the ranks that
// computed them.
struct AnnouncedTap {
  struct Piece {
    int rank = 0;
    PieceLabel label;
    // Empty on all other ranks.
    Array values;
    // Its rank has freed the values, because another piece of the tap has the same bytes.
    bool is_duplicate = false;
  };

  // In rank order: one from each rank of the forward, or fewer if it ended without the rest.
  std::vector<Piece> pieces;

  const PieceLabel& label() const { return pieces.front().label; }
  // The total size of its pieces, with equal ones counted once.
  size_t bytes() const;
};

// Collective. Gives every piece a hash, unless there is only one rank.
void add_hashes(RunGroup& group, std::span<AnnouncedTap> taps);

// Collective. Sends the pieces of `taps[i]` to rank `to[i]`, and returns them there, at index i. Equal bytes
// are sent to a rank only once, for which the pieces need hashes.
std::vector<std::vector<RankPiece>> deliver(RunGroup& group, std::span<const AnnouncedTap> taps,
                                            std::span<const int> to);

// Collective. Sends the taps to rank 0, about kTapBudgetBytes at a time, and calls `receive` there for each.
void deliver_to_first(RunGroup& group, std::vector<AnnouncedTap> taps,
                      const std::function<void(size_t, const std::vector<RankPiece>&)>& receive);

}  // namespace lockstep
