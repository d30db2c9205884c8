#pragma once

#include <functional>
#include <span>
#include <vector>

#include "comm/run_group.h"
#include "compare/align.h"
#include "taps/manifest.h"

namespace lockstep {

// How much of a run's taps a rank lets gather before they move on.
inline constexpr size_t kTapBudgetBytes = size_t{16} << 20U;
// What a rank that waits for the others over taps is said to be in.
inline constexpr std::string_view kTapExchange = "the exchange of taps";

// One forward's tap. Every rank of the team knows of its pieces, but they are still where they were computed.
struct AnnouncedTap {
  struct Piece {
    int rank = 0;
    PieceLabel label;
    // Empty but on that rank.
    Array values;
    // Its rank has let go of it, since another of the tap's pieces has the same bytes.
    bool is_spare = false;
  };

  // In rank order: one from each rank of the forward, or fewer if it ended without the rest.
  std::vector<Piece> pieces;

  const PieceLabel& label() const { return pieces.front().label; }
  // Of its pieces, with equal ones counted once.
  size_t bytes() const;
};

// Collective. Brings the pieces of `taps[i]` to rank `to[i]`, and returns them there, at index i. Equal bytes
// travel to a rank once.
std::vector<std::vector<RankPiece>> deliver(RunGroup& team, std::span<const AnnouncedTap> taps,
                                            std::span<const int> to);

// Collective. Gives rank 0 one tap after another, a bounded amount at a time.
void deliver_to_first(RunGroup& team, std::span<const AnnouncedTap> taps,
                      const std::function<void(size_t, const std::vector<RankPiece>&)>& receive);

}  // namespace lockstep
