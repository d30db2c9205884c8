#pragma once

#include <vector>

#include "plan/plan.h"

namespace lockstep {

struct Assignment {
  // An index into Plan::runs.
  size_t run = 0;
  int first_rank = 0;

  bool operator==(const Assignment&) const = default;
};

// Orders `runs` (indices into Plan::runs, none wider than `ranks`) and gives each a block of ranks that
// starts at a multiple of its width. Narrow runs lie side by side, and a reference is issued one group of
// variants before those that need it, so that ranks seldom idle. A pure function.
std::vector<Assignment> schedule(const Plan& plan, const std::vector<size_t>& runs, int ranks);

}  // namespace lockstep
