#pragma once

#include <string_view>

#include "cases/fault_list.h"
#include "layers/operators.h"

namespace lockstep {

// Plants the bug called "fault.<name>". False if there is none of this name.
bool plant_fault(std::string_view name, Operators& operators);

}  // namespace lockstep
