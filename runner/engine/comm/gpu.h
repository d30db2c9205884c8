// The CUDA calls that lockstep needs. Failures throw.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

struct Gpu {
  // The index among the GPUs that the process can see.
  int index = 0;
  std::string name;
  std::string uuid;
  std::string bus_id;
  int64_t memory = 0;
};

struct VisibleGpus {
  std::vector<Gpu> gpus;
  // The reason why `gpus` is empty.
  std::string problem;
};

// Safe to call on a machine without a driver. It creates no CUDA context.
VisibleGpus find_gpus();

// The rest uses the CUDA runtime, from cuda.cpp or no_cuda.cpp.
// "13.0", or "" in a build without the toolkit.
std::string cuda_version();
void use_gpu(int index);

std::shared_ptr<std::byte> allocate_on_gpu(size_t bytes);
// Both copies are ordered with the default stream, which LibTorch uses. The host buffer can be reused as soon
// as they return.
void copy_to_host(const void* from, std::span<std::byte> to);
void copy_to_gpu(std::span<const std::byte> from, void* to);

}  // namespace lockstep
