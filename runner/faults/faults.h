#pragma once

#include <string_view>

#include "layers/operators.h"

namespace lockstep {

inline constexpr std::string_view kFaultPrefix = "fault.";

// Plants the bug called "fault.<name>". False if there is none of this name.
bool plant_fault(std::string_view name, Operators& operators);

}  // namespace lockstep
