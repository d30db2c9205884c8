#include "rank/builtin/timing.h"

#include <ATen/DeviceAccelerator.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/profiler_kineto.h>
#include <torch/version.h>

#include <chrono>
#include <cmath>
#include <set>
#include <thread>

#include "layers/tensors.h"

namespace lockstep {
namespace {

// Looked up by name, so that a build without the toolkit links. A CUDA LibTorch has loaded the runtime.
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

double seconds_of_matmul(int64_t size, DType dtype, at::Device device) {
  constexpr int kTries = 3;
  // Queued back to back, so that a GPU does not wait for the host in between.
  const int repeats = device.is_cpu() ? 1 : 4;
  const c10::InferenceMode inference;
  // Random values, because a GPU multiplies zeros at a higher clock rate.
  const at::Tensor operand = at::randn({size, size}, at::device(device).dtype(scalar_type_of(dtype)));
  at::Tensor product = at::mm(operand, operand.t());
  const Work multiply = [&] {
    for (int i = 0; i < repeats; ++i) at::mm_out(product, operand, operand.t());
  };
  double seconds = HUGE_VAL;
  for (int i = 0; i < kTries; ++i) seconds = std::min(seconds, seconds_of(multiply, device) / repeats);
  return seconds;
}

std::optional<GpuPeaks> gpu_peaks_of([[maybe_unused]] const Work& work, [[maybe_unused]] at::Device device) {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 10
  constexpr size_t kAllPools = 0;
  synchronise(device);
  // Otherwise the call would reuse memory that earlier calls reserved.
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
  // The profiler drops kernels outside its time window, and the GPU's clock differs slightly from the host's.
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

void run_in_nvtx_range(const Work& work, at::Device device, const std::string& range) {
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
