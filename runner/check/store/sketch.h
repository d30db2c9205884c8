#pragma once

#include <array>
#include <optional>

#include "core/array.h"

namespace lockstep {

// A count sketch: 16 sums of a tensor's finite values with fixed random signs. The distance between two
// sketches estimates the distance between the tensors, even after their values are pruned. Stored sketches
// are compared with those of later runs, so the algorithm must never change.
struct Sketch {
  std::array<double, 16> sums{};
  double norm = 0;  // The exact L2 norm.
};

Sketch sketch_of(const Array& values);

// Estimates |now - before| / |before|. Returns nothing unless the estimate is finite and above 0.
std::optional<double> estimated_change(const Sketch& before, const Sketch& now);

}  // namespace lockstep
