#include "patches/gpu_kernel.h"

#include <fmt/format.h>

#include "patches/shared_library.h"

namespace lockstep {
namespace {

// Values of CUdevice_attribute.
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;

void* driver_library() {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw std::runtime_error("the CUDA driver, libcuda.so.1, was not found");
  return library;
}

template <typename... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  const int status = call_in(driver_library(), name, arguments...);
  if (status == 0) return;
  const char* text = nullptr;
  call_in(driver_library(), "cuGetErrorString", status, &text);
  throw std::runtime_error(fmt::format("{} failed: {}", name, text == nullptr ? "unknown error" : text));
}

int driver_device(int ordinal) {
  call_driver("cuInit", 0U);
  int device = 0;
  call_driver("cuDeviceGet", &device, ordinal);
  return device;
}

// Makes a CUDA context current on this thread, and restores the previous one on destruction.
class CurrentContext {
 public:
  explicit CurrentContext(void* context) : pop_(dlsym(driver_library(), "cuCtxPopCurrent_v2")) {
    call_driver("cuCtxPushCurrent_v2", context);
  }
  ~CurrentContext() {
    void* popped = nullptr;
    reinterpret_cast<int (*)(void**)>(pop_)(&popped);
  }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;

 private:
  void* pop_;
};

}  // namespace

int compute_capability(int device) {
  int major = 0;
  int minor = 0;
  call_driver("cuDeviceGetAttribute", &major, kCapabilityMajor, driver_device(device));
  call_driver("cuDeviceGetAttribute", &minor, kCapabilityMinor, driver_device(device));
  return (10 * major) + minor;
}

GpuKernel::GpuKernel(int device, const std::string& code, const char* name) {
  // The primary context is the one that the CUDA runtime, and so LibTorch, uses.
  call_driver("cuDevicePrimaryCtxRetain", &context_, driver_device(device));
  const CurrentContext current(context_);
  void* module = nullptr;
  call_driver("cuModuleLoadData", &module, static_cast<const void*>(code.data()));
  call_driver("cuModuleGetFunction", &function_, module, name);
}

void GpuKernel::launch(const std::array<unsigned, 3>& grid, const std::array<unsigned, 3>& block,
                       void* argument) const {
  constexpr unsigned kSharedBytes = 0;
  void* const default_stream = nullptr;
  void** const no_extras = nullptr;
  const CurrentContext current(context_);
  call_driver("cuLaunchKernel", function_, grid[0], grid[1], grid[2], block[0], block[1], block[2],
              kSharedBytes, default_stream, &argument, no_extras);
}

}  // namespace lockstep
