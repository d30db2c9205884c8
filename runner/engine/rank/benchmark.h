#pragma once

#include "comm/world.h"
#include "perf/request.h"

namespace lockstep {

// The ranks' half of `lockstep gate` and `lockstep profile`. It leaves the result, or why there is none, in
// the folder. Collective over the world.
void run_benchmark(World& world, const BenchmarkPaths& paths);

}  // namespace lockstep
