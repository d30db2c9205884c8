#pragma once

#include "launch/supervisor.h"
#include "results/run_record.h"

namespace lockstep {

// Judges every combination of a sweep, and returns the contents of run.json without the rerun commands.
RunRecord make_record(const Plan& plan, const Sweep& sweep, Launcher launcher);

}  // namespace lockstep
