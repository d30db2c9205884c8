#pragma once

#include <string_view>

#include "layers/operators.h"

namespace lockstep {

// Applies a built-in patch. False if there is none of this name.
bool apply_patch(std::string_view name, Operators& operators);

}  // namespace lockstep
