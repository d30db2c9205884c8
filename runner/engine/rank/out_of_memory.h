#pragma once

#include <optional>
#include <string>

#include "core/failure_cause.h"
#include "plan/plan.h"

namespace lockstep {

// One line that says which memory ran out and what to change, or nothing if `cause` is something else.
std::optional<std::string> out_of_memory_advice(FailureCause cause, const Run& run);

}  // namespace lockstep
