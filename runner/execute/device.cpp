#include "execute/device.h"

#include <ATen/DeviceAccelerator.h>
#include <torch/version.h>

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
  return environment;
}

void release_cached_memory([[maybe_unused]] const Devices& devices) {
  // Before 2.10 the call needs a CUDA LibTorch to link. The allocator still empties itself when it runs out.
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 10
  if (devices.gpu() != nullptr) at::accelerator::emptyCache();
#endif
}

}  // namespace lockstep
