#pragma once

#include <optional>
#include <string>

#include "core/failure_cause.h"
#include "plan/plan.h"

namespace lockstep {

// Returns a line that says which memory ran out and what to change, or nullopt for any other `cause`.
std::optional<std::string> out_of_memory_advice(FailureCause cause, const Run& run);

}  // namespace lockstep
