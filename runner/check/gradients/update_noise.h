#pragma once

#include <optional>

#include "core/array.h"

// An optimiser turns rounding into differences that no noise ratio can allow for. These take them out.
namespace lockstep {

// Marks with a uint8 the elements of the reference's gradient that are near zero, though not exactly zero on
// both sides. Adam gives such an element a full step in the direction of its rounding error. `variant` is the
// variant's gradient, if it agreed, and `epsilon` that of the dtype which it was computed in.
Array elements_near_zero(const Array& reference, const std::optional<Array>& variant, double epsilon);

// Returns `variant`, an update of `weight`, with the reference's values where the new weights are
// neighbouring numbers of their dtype. If many are, that is no chance, and it is returned as it is.
Array without_rounding_flips(const Array& variant, const Array& reference, const Array& weight);

}  // namespace lockstep
