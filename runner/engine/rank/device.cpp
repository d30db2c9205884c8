#include "rank/device.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <cstdlib>

#include "core/build_info.h"
#include "os/process.h"
#include "rank/backends.h"

namespace lockstep {
namespace {

VisibleGpus usable_gpus() {
  VisibleGpus visible = find_gpus();
  if (visible.gpus.empty()) return visible;
  if (kLibTorchIsCpuOnly) return {{}, "lockstep was built with a CPU-only LibTorch"};
  const BuiltInBackend* built_in = loaded_built_in_backend();
  if (built_in != nullptr && !built_in->has_cuda())
    return {{}, "LibTorch's CUDA runtime cannot use this driver"};
  return visible;
}

// The instruction set that PyTorch's CPU kernels use, in PyTorch's spelling, found without loading it.
std::string cpu_capability() {
#ifdef __x86_64__
  const std::string forced = environment_variable("ATEN_CPU_CAPABILITY");
  if (forced == "default") return "DEFAULT";
  if (forced == "avx2") return "AVX2";
  const bool has_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq");
  if (forced == "avx512" || has_avx512) return "AVX512";
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return "AVX2";
#endif
  return "DEFAULT";
}

// Returns "580.65.06", or null. CUDA reports only its own version, so this asks the driver's NVML library.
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
  // cuBLAS needs this to be deterministic and reads it once, so it is set before any case needs it.
  if (devices.gpu() != nullptr) setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  return devices;
}

std::string device_name(const Devices* gpus) {
  return gpus == nullptr ? "cpu" : fmt::format("cuda:{}", gpus->gpu()->index);
}

Json environment_of(const Devices& devices) {
  Json environment = Json::object();
  if (!std::string_view(kLibTorchVersion).empty()) environment["torch"] = kLibTorchVersion;
  environment["cpu_capability"] = cpu_capability();
  environment.update(devices.environment());
  if (devices.gpu() != nullptr) environment["driver"] = gpu_driver_version();
  return environment;
}

}  // namespace lockstep
