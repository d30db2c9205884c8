#pragma once

#include <optional>
#include <vector>

#include "compare/candidates.h"

namespace lockstep {

// True if some layout axis splits `axis` in a declared order, or has a replicated segment on it.
bool has_declared_order(const std::vector<MeshAxis>& mesh, int axis);

// Applies the segments and orders that `mesh` declares for the axis of `split`, whose parts have these
// `sizes`. Fails if neither `tensor_split` nor `chunk` gives those sizes.
std::optional<AxisSplit> as_declared_split(AxisSplit split, const std::vector<int64_t>& sizes,
                                           const std::vector<MeshAxis>& mesh);

}  // namespace lockstep
