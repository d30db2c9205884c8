// The BenchmarkTarget for built-in families, which `lockstep gate` and `lockstep profile` measure.
#pragma once

#include <ATen/ATen.h>

#include <memory>

#include "inputs/subject.h"
#include "perf/benchmark_target.h"
#include "rank/builtin/timing.h"

namespace lockstep {

// `barrier` must return on all ranks of the layout at about the same time.
std::unique_ptr<BenchmarkTarget> built_in_target(std::unique_ptr<Subject> subject, Batch batch,
                                                 at::Device device, Work barrier);

}  // namespace lockstep
