#pragma once

#include <optional>

#include "compare/comparison.h"
#include "compare/holding.h"

namespace lockstep {

// What `piece` would hold on `rank` if the variant were the reference. Of a partial sum, the first term is
// the whole and the others are zero. Nothing if the piece does not lie as `holding` says, or if samples
// that differ in the reference share it.
std::optional<Array> reference_piece(const TapPiece& piece, int rank, const Holding& holding,
                                     StoredTaps& reference);

}  // namespace lockstep
