// Applies built-in patches and injected faults by name.
#pragma once

#include <string>
#include <vector>

#include "layers/operators.h"

namespace lockstep {

// Applies the built-in patches among `names`, in an order in which they compose. Returns the other names.
std::vector<std::string> apply_patches(std::vector<std::string> names, Operators& operators);

}  // namespace lockstep
