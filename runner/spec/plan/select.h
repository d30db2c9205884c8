#pragma once

#include <vector>

#include "plan/plan.h"

namespace lockstep {

// Returns the combinations that `tags`, `only` and `shard` select, in order. Their runs are not set yet.
std::vector<Combination> select_combinations(const std::vector<Case>& cases, const Selection& selection);

}  // namespace lockstep
