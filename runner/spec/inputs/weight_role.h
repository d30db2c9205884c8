#pragma once

// Decides which random values a tensor of a Python model gets. The decision rests on the name after `rename`,
// so that two implementations of a model get the same values.

#include <optional>
#include <string_view>

#include "inputs/random.h"

namespace lockstep {

// `in_convolution` is true if a convolution or a bilinear layer holds the parameter.
WeightRole parameter_role(std::string_view name, const Shape& shape, bool in_convolution);
// Returns nullopt for a buffer that keeps its own values.
std::optional<WeightRole> buffer_role(std::string_view name);

}  // namespace lockstep
