#pragma once

#include <memory>

#include "pyworker/python_subject.h"
#include "perf/benchmark_target.h"

namespace lockstep {

// The other half is python/lockstep_worker/meter.py. Every method is collective over the subject's ranks.
std::unique_ptr<BenchmarkTarget> python_specimen(std::unique_ptr<RemoteSubject> subject, const Batch& batch);

}  // namespace lockstep
