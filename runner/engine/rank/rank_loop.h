#pragma once

#include "comm/world.h"
#include "results/job.h"
#include "results/run_paths.h"

namespace lockstep {

// Does this rank's share of a job and journals it. A run that fails is journalled and passed; an exception
// means that the launch cannot go on.
void work(World& world, const RunPaths& paths, const Job& job);

}  // namespace lockstep
