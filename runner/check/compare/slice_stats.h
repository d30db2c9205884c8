#pragma once

#include <array>
#include <vector>

#include "core/array.h"

// Cheap statistics for matching the positions along an axis (tokens, channels) between two tensors.
namespace lockstep {

// The sum, absolute sum, minimum and maximum of one slice. They don't depend on the order of the other axes.
using SliceStats = std::array<double, 4>;

// Returns the statistics of each position along `axis`, ignoring NaNs and infinities.
std::vector<SliceStats> slice_stats(const Array& values, int axis);

// True if the arrays hold about the same values in some order, as far as their first three moments tell.
bool is_reordering(const Array& values, const Array& expected, DType combination);

// A distance between slices, scaled by how much the `typical` slices differ from each other.
class SliceMetric {
 public:
  // About the distance of unrelated slices. It is also the cap, so that one outlier cannot dominate a sum.
  static constexpr double kUnrelated = 8;

  explicit SliceMetric(const std::vector<SliceStats>& typical);
  double distance(const SliceStats& a, const SliceStats& b) const;

 private:
  SliceStats unit_{};
};

}  // namespace lockstep
