#pragma once

// Decides the order of runs and the ranks that execute them. All pure functions.

#include <vector>

#include "plan/plan.h"

namespace lockstep {

struct Assignment {
  // An index into Plan::runs.
  size_t run = 0;
  int first_rank = 0;
};

// Orders `runs` (indices into Plan::runs, each needing at most `ranks` ranks), and gives each a block of
// ranks that starts at a multiple of its width. To keep ranks busy, narrow runs go side by side, and a
// reference comes well before its variants.
std::vector<Assignment> schedule(const Plan& plan, const std::vector<size_t>& runs, int ranks);

// Returns the `runs` that share no reference with any run in `taken`. A launch reads only its own journals,
// so the runs of one reference must not be in two launches at once.
std::vector<size_t> independent_runs(const Plan& plan, std::vector<size_t> runs,
                                     const std::vector<size_t>& taken);

// Returns the work for one of `lanes` lanes: the runs of every `lanes`-th reference, which includes some of
// each case. Each later launch takes the same fraction of what is left, so launches get shorter and the lanes
// finish at about the same time.
std::vector<size_t> lane_share(const Plan& plan, std::vector<size_t> runs, size_t lanes);

}  // namespace lockstep
