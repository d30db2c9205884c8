#pragma once

#include <functional>
#include <string>

#include "launch/supervisor.h"
#include "results/run_record.h"

namespace lockstep {

using RerunCommand = std::function<std::string(const Combination&)>;

// Judges a sweep, and sets it down as run.json has it.
RunRecord make_record(const Plan& plan, const Sweep& sweep, Launcher launcher, const RerunCommand& rerun);

}  // namespace lockstep
