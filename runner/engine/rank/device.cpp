#include "rank/device.h"

#include <ATen/DeviceAccelerator.h>
#include <dlfcn.h>
#include <torch/version.h>

#include <array>
#include <cstdlib>

namespace lockstep {
namespace {

VisibleGpus usable_gpus() {
  VisibleGpus visible = find_gpus();
  if (visible.gpus.empty() || at::hasCUDA()) return visible;
  return {{},
          at::Context::hasCUDART() ? "LibTorch's CUDA runtime cannot use this driver"
                                   : "lockstep was built with a CPU-only LibTorch"};
}

// "580.65.06", or null. CUDA tells only which of its own versions the driver supports, so this asks NVML,
// which comes with the driver.
Json gpu_driver_version() {
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
  if (nvml == nullptr) return {};
  auto* start = reinterpret_cast<int (*)()>(dlsym(nvml, "nvmlInit_v2"));
  auto* ask = reinterpret_cast<int (*)(char*, unsigned)>(dlsym(nvml, "nvmlSystemGetDriverVersion"));
  auto* stop = reinterpret_cast<int (*)()>(dlsym(nvml, "nvmlShutdown"));
  Json version;
  if (start != nullptr && ask != nullptr && stop != nullptr && start() == 0) {
    std::array<char, 96> text{};
    if (ask(text.data(), text.size() - 1) == 0) version = std::string(text.data());
    stop();
  }
  dlclose(nvml);
  return version;
}

}  // namespace

Devices open_devices(World& world, const std::string& device) {
  Devices devices(world, device, device == "cpu" ? VisibleGpus{} : usable_gpus());
  if (devices.gpu() == nullptr) return devices;
  // cuBLAS needs this to be deterministic and reads it once, so it can't wait for a case to ask.
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);  // NOLINT(concurrency-mt-unsafe)
  const at::Device own = device_of(devices);
  at::globalContext().lazyInitDevice(at::kCUDA);
  at::accelerator::setDeviceIndex(own.index());
  // The communicators order their work against this stream.
  at::accelerator::setCurrentStream(c10::Stream(c10::Stream::DEFAULT, own));
  return devices;
}

at::Device device_of(const Devices& devices) {
  if (const Gpu* gpu = devices.gpu()) return {at::kCUDA, static_cast<at::DeviceIndex>(gpu->index)};
  return at::kCPU;
}

at::Device device_for(const Devices& devices, const Case& test_case, Role role) {
  return role != Role::variant && test_case.reference.on_cpu ? at::Device(at::kCPU) : device_of(devices);
}

Json environment_of(const Devices& devices) {
  Json environment{{"torch", TORCH_VERSION}, {"cpu_capability", at::get_cpu_capability()}};
  environment.update(devices.environment());
  if (devices.gpu() != nullptr) environment["driver"] = gpu_driver_version();
  return environment;
}

void release_cached_memory([[maybe_unused]] const Devices& devices) {
  // Before 2.10 the call needs a CUDA LibTorch to link. The allocator still empties itself when it runs out.
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 10
  if (devices.gpu() != nullptr) at::accelerator::emptyCache();
#endif
}

}  // namespace lockstep
