// Lists the GPUs through the driver's own library. That needs no CUDA toolkit, works with the CUDA version of
// any torch, and creates no context.

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <stdexcept>

#include "comm/gpu.h"

namespace lockstep {
namespace {

class Driver {
 public:
  explicit Driver(void* library) : library_(library) {}

  // The arguments must have exactly the types that cuda.h declares.
  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const int status = function<int(Arguments...)>(name)(arguments...);
    if (status == 0) return;
    const char* text = nullptr;
    function<int(int, const char**)>("cuGetErrorString")(status, &text);
    throw std::runtime_error(fmt::format("CUDA error {}: {}", status, text != nullptr ? text : "unknown"));
  }

 private:
  template <typename Function>
  Function* function(const char* name) const {
    void* found = dlsym(library_, name);
    if (found == nullptr) throw std::runtime_error(fmt::format("the NVIDIA driver is too old for {}", name));
    return reinterpret_cast<Function*>(found);
  }

  void* library_;
};

// Formats the UUID as nvidia-smi does.
std::string uuid_text(const std::array<unsigned char, 16>& uuid) {
  std::string text = "GPU";
  for (size_t i = 0; i < uuid.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", uuid[i]);
  }
  return text;
}

Gpu describe(const Driver& driver, int index) {
  int device = 0;
  driver.call("cuDeviceGet", &device, index);
  std::array<char, 256> name{};
  driver.call("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device);
  // Only this version tells the MIG slices of a GPU apart.
  std::array<unsigned char, 16> uuid{};
  driver.call("cuDeviceGetUuid_v2", uuid.data(), device);
  std::array<char, 32> bus{};
  driver.call("cuDeviceGetPCIBusId", bus.data(), static_cast<int>(bus.size() - 1), device);
  size_t memory = 0;
  driver.call("cuDeviceTotalMem_v2", &memory, device);
  return {index, name.data(), uuid_text(uuid), bus.data(), static_cast<int64_t>(memory)};
}

}  // namespace

VisibleGpus find_gpus() {
  static void* const library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) return {{}, "no NVIDIA driver is installed"};
  try {
    const Driver driver(library);
    driver.call("cuInit", 0U);
    int count = 0;
    driver.call("cuDeviceGetCount", &count);
    VisibleGpus visible{{}, count == 0 ? "no GPU is visible" : ""};
    for (int index = 0; index < count; ++index) visible.gpus.push_back(describe(driver, index));
    return visible;
  } catch (const std::runtime_error& error) {
    return {{}, error.what()};
  }
}

}  // namespace lockstep
