#pragma once

#include <optional>
#include <vector>

#include "core/array.h"

// An optimiser turns rounding into differences that no noise ratio can allow for. These take them out.
namespace lockstep {

// Marks with a uint8 the elements of the reference's gradient that rounding changes by much of their size.
// Adam gives such an element a full step in the direction of its rounding error. `noisy` has the gradient of
// the oracle and of the jitter run, and `variant` the variant's if it agreed. `epsilon` is that of their
// coarsest dtype.
Array uncertain_elements(const Array& reference, std::vector<Array> noisy,
                         const std::optional<Array>& variant, double epsilon);

// Clears the marks of the elements whose update is no step of any direction: not finite, or far over
// `largest`.
void unmark_impossible_steps(const Array& update, double largest, Array& marks);

// Returns `variant`, an update of `weight`, with the reference's values where the new weights are
// neighbouring numbers of their dtype. If many are, that is no chance, and it is returned as it is.
Array without_rounding_flips(const Array& variant, const Array& reference, const Array& weight);

}  // namespace lockstep
