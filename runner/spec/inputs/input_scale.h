#pragma once

// `stress.input_scale`. It applies to activations. Masks, positions and timesteps would lose their meaning.

#include <string>
#include <vector>

#include "cases/input_spec.h"
#include "core/array.h"

namespace lockstep {

// Globs of the inputs that are never scaled. They match the name in lower case, with "_" around it and in
// place of dots and brackets. python/lockstep/worker/inputs.py applies them to the inputs of a function.
const std::vector<std::string>& unscaled_input_globs();

// True for a floating tensor with two or more axes that is random or read from a file, unless its name says
// that it is no activation.
bool is_scaled_input(const InputSpec& input);

// Multiplies in float64, and rounds to the array's dtype.
Array scaled(const Array& values, double scale);

}  // namespace lockstep
