#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

// What lockstep needs of the CUDA runtime. CMake picks cuda.cpp or no_cuda.cpp. Failures throw.
namespace lockstep {

struct Gpu {
  // Among those that its process sees.
  int index = 0;
  std::string name;
  std::string uuid;
  std::string bus_id;
  int64_t memory = 0;
};

struct VisibleGpus {
  std::vector<Gpu> gpus;
  // Why there is none.
  std::string problem;
};

// Safe to call where there is no driver.
VisibleGpus find_gpus();
// "13.0", or "" in a build without the toolkit.
std::string cuda_version();
void use_gpu(int index);

std::shared_ptr<std::byte> allocate_on_gpu(size_t bytes);
// Both are ordered with the default stream, on which LibTorch computes, and are done with the host's
// bytes when they return.
void copy_to_host(const void* from, std::span<std::byte> to);
void copy_to_gpu(std::span<const std::byte> from, void* to);

}  // namespace lockstep
