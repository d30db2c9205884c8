#include "compare/reference_piece.h"

#include <algorithm>

#include "compare/aligner.h"
#include "compare/array_math.h"

namespace lockstep {
namespace {

bool is_same_in_all_samples(const TapPiece& piece, const Array& first, StoredTaps& reference) {
  for (int64_t sample = piece.samples.begin + 1; sample < piece.samples.end; ++sample) {
    const std::optional<Array> other = reference.tap(sample, piece.name);
    if (!other || !same_bits(*other, first)) return false;
  }
  return true;
}

// Extends `part` to the shape of `own`, by keeping the filler at the end of the axes of `own`.
std::optional<Array> with_filler_of(const Array& own, const Array& part) {
  if (part.shape() == own.shape()) return part;
  if (!std::ranges::equal(part.shape(), own.shape(), std::less_equal())) return std::nullopt;
  Array filled = copy_of(own);
  put(part, whole_region(part.shape()), filled);
  return filled;
}

}  // namespace

std::optional<Array> reference_piece(const TapPiece& piece, int rank, const ShardMap& shard_map,
                                     StoredTaps& reference) {
  const Array& own = piece.values;
  const auto holder = std::ranges::find(shard_map.holders, rank, &RankRegion::rank);
  // This rank's piece is empty, or is all filler.
  if (holder == shard_map.holders.end()) return own;
  const std::optional<Array> first = reference.tap(piece.samples.begin, piece.name);
  if (!first || shard_map.scale == 0 || is_complex(first->dtype()) != is_complex(own.dtype()))
    return std::nullopt;
  if (!shard_map.placement.sample_axis && !is_same_in_all_samples(piece, *first, reference))
    return std::nullopt;
  if (std::ranges::count(shard_map.later_terms, rank) > 0) return Array::zeros(own.dtype(), own.shape());

  std::optional<Array> part = expected_whole({piece.name, piece.samples, shard_map.placement},
                                             shard_map.shape, first->shape(), reference);
  if (!part) return std::nullopt;
  return with_filler_of(own,
                        multiplied(take_region(*part, holder->region), shard_map.scale).cast(own.dtype()));
}

}  // namespace lockstep
