#include "rank/builtin/timing.h"

#include <ATen/DeviceAccelerator.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/profiler_kineto.h>
#include <torch/version.h>

#include <chrono>
#include <set>
#include <thread>

namespace lockstep {
namespace {

// By name, so that a build without the toolkit links. A LibTorch with CUDA has loaded the runtime.
void call_cuda_runtime(const char* name) {
  auto* const function = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, name));
  TORCH_CHECK(function != nullptr, "the CUDA runtime has no ", name);
  const int error = function();
  TORCH_CHECK(error == 0, name, " failed with CUDA error ", error);
}

}  // namespace

void synchronise(at::Device device) {
  if (!device.is_cpu()) at::accelerator::synchronizeDevice(device.index());
}

double seconds_of(const Work& work, at::Device device) {
  synchronise(device);
  const auto start = std::chrono::steady_clock::now();
  work();
  synchronise(device);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::optional<GpuPeaks> gpu_peaks_of([[maybe_unused]] const Work& work, [[maybe_unused]] at::Device device) {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 10
  constexpr size_t kAllPools = 0;
  synchronise(device);
  // Otherwise the call would live off what earlier ones have reserved.
  at::accelerator::emptyCache();
  at::accelerator::resetPeakStats(device.index());
  const auto before = at::accelerator::getDeviceStats(device.index());
  work();
  synchronise(device);
  const auto after = at::accelerator::getDeviceStats(device.index());
  return GpuPeaks{after.allocated_bytes[kAllPools].peak - before.allocated_bytes[kAllPools].current,
                  after.reserved_bytes[kAllPools].peak - before.reserved_bytes[kAllPools].current};
#else
  return std::nullopt;
#endif
}

void record_work(const Work& work, at::Device device, const BenchmarkTarget::Recording& recording,
                 const Work& when_ready) {
  namespace profiler = torch::autograd::profiler;
  const profiler::ProfilerConfig config(profiler::ProfilerState::KINETO, /*report_input_shapes=*/true,
                                        /*profile_memory=*/!recording.ranges);
  std::set activities{profiler::ActivityType::CPU};
  if (recording.kernels) activities.insert(profiler::ActivityType::CUDA);
  // Kernels that seem to lie outside the profiler's window are dropped, and the GPU's clock is not quite
  // ours.
  const std::chrono::milliseconds margin(recording.kernels ? 50 : 0);

  synchronise(device);
  profiler::prepareProfiler(config, activities);
  when_ready();
  profiler::enableProfiler(config, activities);
  try {
    std::this_thread::sleep_for(margin);
    work();
    synchronise(device);
    std::this_thread::sleep_for(margin);
  } catch (...) {
    profiler::disableProfiler();
    throw;
  }
  profiler::disableProfiler()->save(recording.file);
}

void bracket_work(const Work& work, at::Device device, const std::string& range) {
  if (device.is_cpu()) {
    work();
    return;
  }
  const auto& nvtx = *torch::profiler::impl::cudaStubs();
  synchronise(device);
  call_cuda_runtime("cudaProfilerStart");
  nvtx.rangePush(range.c_str());
  work();
  synchronise(device);
  nvtx.rangePop();
  call_cuda_runtime("cudaProfilerStop");
}

}  // namespace lockstep
