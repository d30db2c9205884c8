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
// starts at a multiple of its width. Narrow runs lie side by side, and a reference is issued well
// before the variants that need it, so that ranks seldom idle. A pure function.
std::vector<Assignment> schedule(const Plan& plan, const std::vector<size_t>& runs, int ranks);

// Those of `runs` that share no reference with any of `taken`. A launch sees only its own journals, so the
// runs of one reference must not be in two launches at once.
std::vector<size_t> apart_from(const Plan& plan, std::vector<size_t> runs, const std::vector<size_t>& taken);

// The work for one of `lanes` lanes: the runs of every `lanes`-th reference, so some of each case. As later
// launches take the same share of what is left, they get shorter and the lanes finish close together.
std::vector<size_t> share_of(const Plan& plan, std::vector<size_t> runs, size_t lanes);

}  // namespace lockstep
