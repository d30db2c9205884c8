#pragma once

#include <string>

#include "core/json.h"

namespace lockstep::explain {

// Shows a combination's `hang`: where each rank was, and the calls at which the ranks part. Throws InputError
// if it is damaged.
std::string hang_table(const Json& hang);

}  // namespace lockstep::explain
