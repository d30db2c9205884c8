// Times and profiles one call of `work` on this thread. The device is idle before and after the call.
#pragma once

#include <ATen/ATen.h>

#include <functional>
#include <optional>
#include <string>

#include "perf/benchmark_target.h"

namespace lockstep {

using Work = std::function<void()>;

// Waits for all queued GPU work.
void synchronise(at::Device device);

double seconds_of(const Work& work, at::Device device);
// The fastest of a few size×size matmuls.
double seconds_of_matmul(int64_t size, DType dtype, at::Device device);
// Returns nothing before LibTorch 2.10.
std::optional<GpuPeaks> gpu_peaks_of(const Work& work, at::Device device);
// Runs `work` under PyTorch's profiler. `when_ready` runs after the profiler's setup and is not recorded.
void record_work(const Work& work, at::Device device, const BenchmarkTarget::Recording& recording,
                 const Work& when_ready);
// On a GPU, runs `work` in an NVTX range, between cudaProfilerStart and cudaProfilerStop.
void run_in_nvtx_range(const Work& work, at::Device device, const std::string& range);

}  // namespace lockstep
