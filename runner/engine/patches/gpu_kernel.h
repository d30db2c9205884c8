// Loads and launches compiled GPU kernels through the CUDA driver, which is opened on first use.
#pragma once

#include <array>
#include <string>

namespace lockstep {

// Returns 90 for compute capability 9.0.
int compute_capability(int device);

// The kernel is never unloaded, because at process exit the driver may shut down before destructors run.
class GpuKernel {
 public:
  GpuKernel(int device, const std::string& code, const char* name);

  // Queues the kernel on the default stream, which LibTorch uses. The kernel takes `*argument` by value.
  void launch(const std::array<unsigned, 3>& grid, const std::array<unsigned, 3>& block,
              void* argument) const;

 private:
  void* context_ = nullptr;
  void* function_ = nullptr;
};

}  // namespace lockstep
