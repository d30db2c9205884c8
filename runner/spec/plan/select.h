#pragma once

#include <vector>

#include "plan/plan.h"

namespace lockstep {

// The combinations that `tags`, `only` and `shard` leave, in order and without their runs.
std::vector<Combination> select_combinations(const std::vector<Case>& cases, const Selection& selection);

}  // namespace lockstep
