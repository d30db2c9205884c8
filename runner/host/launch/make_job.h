#pragma once

// Builds the Job of one launch from a plan.

#include <vector>

#include "plan/plan.h"
#include "results/job.h"

namespace lockstep {

// Schedules `runs` (indices into Plan::runs) on at most `ranks` ranks. The caller sets the number and device.
Job make_job(const Plan& plan, const std::vector<size_t>& runs, int ranks);

// Schedules one run at a time, so that a crash with no recorded cause has only one suspect.
Job make_serial_job(const Plan& plan, const std::vector<size_t>& runs);

// The most ranks that any run of the plan needs.
int widest_run(const Plan& plan);

}  // namespace lockstep
