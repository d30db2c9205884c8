#pragma once

#include <ATen/ATen.h>

#include <functional>
#include <optional>
#include <string>

#include "perf/benchmark_target.h"

// Each watches one call of `work` on this thread, from an idle device to an idle device.
namespace lockstep {

using Work = std::function<void()>;

// Waits for all that is queued on a GPU.
void synchronise(at::Device device);

double seconds_of(const Work& work, at::Device device);
// The best of a few square matmuls.
double seconds_of_matmul(int64_t size, DType dtype, at::Device device);
// Nothing before LibTorch 2.10.
std::optional<GpuPeaks> gpu_peaks_of(const Work& work, at::Device device);
// `when_ready` is called once the profiler is, and is not recorded.
void record_work(const Work& work, at::Device device, const BenchmarkTarget::Recording& recording,
                 const Work& when_ready);
// On a GPU, between cudaProfilerStart and cudaProfilerStop and in an NVTX range.
void bracket_work(const Work& work, at::Device device, const std::string& range);

}  // namespace lockstep
