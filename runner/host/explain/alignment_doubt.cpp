#include "explain/alignment_doubt.h"

#include <fmt/format.h>

#include <algorithm>

#include "align/reference_calls.h"
#include "core/tap_key.h"

namespace lockstep::explain {
namespace {

bool is_whole_along(const ShardMap& shard_map, size_t axis) {
  return std::ranges::all_of(shard_map.holders, [&](const RankRegion& holder) {
    return holder.region.at(axis) == std::vector{Range{0, shard_map.shape.at(axis)}};
  });
}

// True if all ranks hold the same whole tensor, with no padding or folded samples whose place was guessed.
bool is_plain(const DivergedTap& diverged, const ShardMap* shard_map) {
  if (shard_map == nullptr || !shard_map->later_terms.empty() || !shard_map->placement.padded.empty())
    return false;
  const Shape& shape = diverged.front().shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_folded = shard_map->placement.sample_axis == axis && shape[axis] > 1;
    if (is_folded || !is_whole_along(*shard_map, axis)) return false;
  }
  return std::ranges::all_of(diverged.grids, [](const TapGrid& grid) { return grid.replicas().size() == 1; });
}

// True if a placement that is right for `other` is right for the tap too. They may differ in one axis that
// the ranks do not split: a split of another width may have other segments.
bool has_same_extent(const DivergedTap& diverged, const ShardMap* shard_map, const Shape& other) {
  const Shape& shape = diverged.front().shape;
  if (other.size() != shape.size()) return false;
  int differences = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (other[axis] == shape[axis]) continue;
    const bool is_whole = shard_map != nullptr
                              ? is_whole_along(*shard_map, axis)
                              : diverged.run.cell.layout.ranks_per_forward() == 1 && axis + 1 == shape.size();
    if (!is_whole || ++differences > 1) return false;
  }
  return true;
}

bool is_confirmed(const DivergedTap& diverged, std::vector<TapRow>::const_iterator row) {
  const ShardMap* shard_map = diverged.run.reader.shard_maps().find(row->tap, row->sample);
  // A parameter's shards are located by its weights, not by the gradient that is wrong.
  if (row->inferred.empty() || diverged.front().is_of_parameter || is_plain(diverged, shard_map)) return true;
  return std::any_of(diverged.run.rows.begin(), row, [&](const TapRow& earlier) {
    // A constant agrees under any placement.
    return earlier.state == TapState::pass && earlier.sample == row->sample &&
           earlier.inferred == row->inferred &&
           earlier.figures.reference.min < earlier.figures.reference.max && earlier.reference_shape &&
           has_same_extent(diverged, shard_map, *earlier.reference_shape);
  });
}

}  // namespace

std::string alignment_doubt(const DivergedTap& diverged) {
  const std::vector<TapRow>& rows = diverged.run.rows;
  const TapKey key = TapKey::parse(diverged.tap);
  for (auto row = rows.begin(); row != rows.end(); ++row) {
    if (row->state == TapState::missing && row->tap != diverged.tap &&
        first_call_of(row->tap) == first_call_of(diverged.tap))
      return fmt::format("only one side ran {}, so the calls of {} may be paired wrongly", row->tap,
                         key.module);
    if (row->tap != diverged.tap || row->state != TapState::diverged ||
        std::ranges::count(diverged.grids, row->sample, &TapGrid::sample) == 0)
      continue;
    // It is stored in the reference's order, where only rounding is left.
    if (is_only_misplaced(*row))
      return "its values agree, but only if they are rearranged or some are left out";
    if (!is_confirmed(diverged, row))
      return fmt::format("its placement ({}) is a guess that no earlier tap confirms", row->inferred);
  }
  return "";
}

}  // namespace lockstep::explain
