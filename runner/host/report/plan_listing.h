#pragma once

#include <string>

#include "core/json.h"
#include "plan/plan.h"
#include "terminal/style.h"

namespace lockstep {

// The output of `lockstep plan`: each combination with its ranks and estimated storage, then the totals.
std::string plan_text(const Plan& plan, const Style& style);
Json plan_json(const Plan& plan);

}  // namespace lockstep
