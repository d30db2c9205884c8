#pragma once

#include <array>
#include <string>

// Runs machine code through CUDA's driver, which is loaded on first use.
namespace lockstep {

// 90 for 9.0.
int compute_capability(int device);

// It stays loaded until the process ends, when the driver may be gone before any destructor runs.
class GpuKernel {
 public:
  GpuKernel(int device, const std::string& code, const char* name);

  // Queues it on the default stream, on which LibTorch computes. The kernel takes one argument, by value.
  void launch(const std::array<unsigned, 3>& grid, const std::array<unsigned, 3>& block,
              void* argument) const;

 private:
  void* context_ = nullptr;
  void* function_ = nullptr;
};

}  // namespace lockstep
