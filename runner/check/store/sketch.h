#pragma once

#include <array>
#include <optional>

#include "core/array.h"

namespace lockstep {

// A few sums of a tensor's finite values under fixed random signs. The distance between the sketches of
// two tensors estimates that between the tensors, so the size of a change is known when they are gone.
// Stored sketches are compared with later ones: how they are made must never change.
struct Sketch {
  std::array<double, 16> sums{};
  // The exact L2 norm.
  double norm = 0;
};

Sketch sketch_of(const Array& values);

// About |now - before| / |before|. Nothing if that is not a number above 0, as when only a NaN came.
std::optional<double> estimated_change(const Sketch& before, const Sketch& now);

}  // namespace lockstep
