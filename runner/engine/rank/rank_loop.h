#pragma once

#include "comm/world.h"
#include "results/job.h"
#include "results/run_paths.h"

namespace lockstep {

// Executes this rank's runs of `job`, and records their events in its journal. If a run fails, the loop
// records that and continues. An exception means that the whole launch must end.
void run_job(World& world, const RunPaths& paths, const Job& job);

}  // namespace lockstep
