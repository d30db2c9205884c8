#pragma once

#include <string>

#include "core/json.h"

namespace lockstep::explain {

// Shows a combination's `hang`: where each rank was, and the calls at which the ranks part. Throws InputError
// if it is damaged.
std::string hang_table(const Json& hang);

// Returns those places as the `lines` of an explanation: at most five, each call before its callers.
Json hang_lines(const Json& hang);

}  // namespace lockstep::explain
