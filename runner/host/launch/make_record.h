#pragma once

#include <functional>
#include <string>

#include "launch/supervisor.h"
#include "results/run_record.h"

namespace lockstep {

// Returns the shell command that runs one combination alone.
using RerunCommand = std::function<std::string(const Combination&)>;

// Judges every combination of a sweep, and returns the contents of run.json.
RunRecord make_record(const Plan& plan, const Sweep& sweep, Launcher launcher, const RerunCommand& rerun);

}  // namespace lockstep
