#include "rank/device.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <set>
#include <system_error>

#include "core/build_info.h"
#include "os/installation.h"
#include "os/process.h"
#include "rank/backends.h"

namespace lockstep {
namespace {

// What runs a sweep's models.
struct Runtimes {
  bool has_built_in = false;
  // Of these two, only what uses the GPU counts.
  bool has_built_in_on_gpu = false;
  std::set<std::pair<std::string, Variables>> interpreters;

  void add(const ModelSpec& model, bool is_on_cpu) {
    has_built_in = has_built_in || !model.python;
    if (is_on_cpu) return;
    if (model.python) {
      interpreters.emplace(python_interpreter(model.python->interpreter), model.python->env);
    } else {
      has_built_in_on_gpu = true;
    }
  }
};

// An interpreter that fails in any other way counts as usable here. Its runs then report the error.
bool lacks_cuda(const std::string& interpreter, const Variables& env) {
  constexpr int kNoCuda = 75;
  const std::string script =
      fmt::format("import os, torch; os._exit(0 if torch.cuda.is_available() else {})", kNoCuda);
  try {
    return Process({{interpreter, "-c", script}, env}, "/dev/null").exit_code(std::chrono::minutes(5)) ==
           kNoCuda;
  } catch (const std::system_error&) {
    return false;
  }
}

VisibleGpus usable_gpus(const Runtimes& runtimes) {
  VisibleGpus visible = find_gpus();
  if (visible.gpus.empty()) return visible;
  constexpr std::string_view kWhy = "is a CPU-only build, or needs a newer NVIDIA driver";
  if (runtimes.has_built_in_on_gpu) {
    if (!built_in_backend().has_cuda()) return {{}, fmt::format("LibTorch {}", kWhy)};
    if (cuda_version().empty()) return {{}, "lockstep was built without the CUDA toolkit"};
  }
  for (const auto& [interpreter, env] : runtimes.interpreters) {
    if (lacks_cuda(interpreter, env)) return {{}, fmt::format("the torch of {} {}", interpreter, kWhy)};
  }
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

Devices open_devices(World& world, const std::string& device, const std::vector<Case>& cases) {
  Runtimes runtimes;
  for (const Case& each : cases) {
    runtimes.add(each.model, false);
    if (each.reference.model) runtimes.add(*each.reference.model, each.reference.on_cpu);
  }
  if (runtimes.has_built_in) require_built_in_backend();
  // If every run needs LibTorch, all ranks load it now, in parallel.
  if (runtimes.has_built_in && runtimes.interpreters.empty()) built_in_backend();
  Devices devices(world, device, device == "cpu" ? VisibleGpus{} : usable_gpus(runtimes),
                  runtimes.has_built_in_on_gpu);
  // cuBLAS needs this to be deterministic and reads it once, so it is set before any case needs it.
  if (devices.gpu() != nullptr) setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  return devices;
}

std::string device_name(const Devices* gpus) {
  return gpus == nullptr ? "cpu" : fmt::format("cuda:{}", gpus->gpu()->index);
}

Json environment_of(const Devices& devices) {
  Json environment = Json::object();
  if (has_built_in_backend()) environment["torch"] = kLibTorchVersion;
  environment["cpu_capability"] = cpu_capability();
  environment.update(devices.environment());
  if (devices.gpu() != nullptr) environment["driver"] = gpu_driver_version();
  return environment;
}

}  // namespace lockstep
