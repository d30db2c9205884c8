#pragma once

#include <string>
#include <vector>

#include "layers/operators.h"

namespace lockstep {

// Applies the built-in patches among `names`, in the order in which they work together, and returns the rest.
std::vector<std::string> apply_patches(std::vector<std::string> names, Operators& operators);

}  // namespace lockstep
