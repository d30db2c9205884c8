#pragma once

#include <memory>

#include "perf/benchmark_target.h"
#include "pyworker/python_subject.h"

namespace lockstep {

// Benchmarks a Python model through python/lockstep/worker/benchmark.py. Every method is collective.
std::unique_ptr<BenchmarkTarget> python_target(std::unique_ptr<RemoteSubject> subject, const Batch& batch);

}  // namespace lockstep
