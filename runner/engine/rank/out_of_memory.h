#pragma once

#include <exception>
#include <optional>
#include <string>

#include "plan/plan.h"

namespace lockstep {

// One line that says which memory ran out and what to change, or nothing if `error` is about something else.
std::optional<std::string> out_of_memory_advice(const std::exception& error, const Run& run);

}  // namespace lockstep
