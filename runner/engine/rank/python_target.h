#pragma once

#include <memory>

#include "perf/benchmark_target.h"
#include "pyworker/python_subject.h"

namespace lockstep {

// The other half is python/lockstep_worker/meter.py. Every method is collective over the subject's ranks.
std::unique_ptr<BenchmarkTarget> python_target(std::unique_ptr<RemoteSubject> subject, const Batch& batch);

}  // namespace lockstep
