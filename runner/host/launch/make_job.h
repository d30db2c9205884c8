#pragma once

#include <vector>

#include "plan/plan.h"
#include "results/job.h"

namespace lockstep {

// A job for `runs` (indices into Plan::runs) on at most `ranks` ranks, without its number and device.
Job make_job(const Plan& plan, const std::vector<size_t>& runs, int ranks);

// The same, but one run at a time, so that a crash that leaves no trace has only one suspect.
Job make_serial_job(const Plan& plan, const std::vector<size_t>& runs);

// The most ranks that any run of the plan needs.
int widest_run(const Plan& plan);

}  // namespace lockstep
