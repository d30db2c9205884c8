// Applies built-in patches and injected faults by name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "layers/operators.h"

namespace lockstep {

// Applies the built-in patches among `names`, in an order in which they compose. Returns the other names.
std::vector<std::string> apply_patches(std::vector<std::string> names, Operators& operators);

// Injects the fault with this name, which starts with "fault.". Returns false if there is no such fault.
bool inject_fault(std::string_view name, Operators& operators);

}  // namespace lockstep
