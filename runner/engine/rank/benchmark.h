#pragma once

#include "comm/world.h"
#include "perf/request.h"

namespace lockstep {

// The ranks' side of `lockstep gate` and `lockstep profile`. It writes its steps, and the result or a
// failure, to the journals in `paths`. All ranks must call it.
void run_benchmark(World& world, const BenchmarkPaths& paths);

}  // namespace lockstep
