#pragma once

// Builds the Job of one launch from a plan.

#include <vector>

#include "plan/plan.h"
#include "results/job.h"

namespace lockstep {

// Schedules `runs` (indices into Plan::runs) on at most `ranks` ranks. The caller sets the number and device.
// `is_serial` runs them one at a time, so that a crash with no recorded cause has only one suspect.
Job make_job(const Plan& plan, const std::vector<size_t>& runs, int ranks, bool is_serial);

// The most ranks that any run of the plan needs.
int widest_run(const Plan& plan);

}  // namespace lockstep
