#pragma once

#include <optional>

#include "compare/comparison.h"
#include "compare/shard_map.h"

namespace lockstep {

// Returns the reference's values for `rank`'s piece, which `lockstep explain` substitutes for the variant's.
// In a partial sum, the first term gets the full value and the others get zeros. Fails if the piece does not
// match `shard_map`, or if it is shared by samples that differ in the reference.
std::optional<Array> reference_piece(const TapPiece& piece, int rank, const ShardMap& shard_map,
                                     StoredTaps& reference);

}  // namespace lockstep
