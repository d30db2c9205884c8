#pragma once

#include "launch/launcher.h"
#include "launch/outer_ranks.h"
#include "perf/request.h"

namespace lockstep {

// Starts the ranks of `request`, and returns their result. Throws InputError if they refuse it, and
// std::runtime_error if they fail, hang or are stopped; what they printed is then on stderr.
Json launch_benchmark(const Case& test_case, const BenchmarkRequest& request, Launcher launcher,
                      OuterRanks& outer_ranks);

}  // namespace lockstep
