#pragma once

#include <ATen/ATen.h>

#include <memory>

#include "rank/builtin/timing.h"
#include "perf/benchmark_target.h"
#include "inputs/subject.h"

namespace lockstep {

// `meet_peers` returns on all ranks of the layout at about the same moment.
std::unique_ptr<BenchmarkTarget> built_in_specimen(std::unique_ptr<Subject> subject, Batch batch, at::Device device,
                                            Work meet_peers);

}  // namespace lockstep
