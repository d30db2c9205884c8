#include <fmt/format.h>

#include "comm/cuda_check.h"
#include "comm/gpu.h"

namespace lockstep {

std::string cuda_version() { return fmt::format("{}.{}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10); }

void use_gpu(int index) {
  check_cuda(cudaSetDevice(index));
  // Before CUDA 12, only this call creates the context. It fails if another process has exclusive use.
  check_cuda(cudaFree(nullptr));
}

std::shared_ptr<std::byte> allocate_on_gpu(size_t bytes) {
  void* data = nullptr;
  if (bytes > 0) check_cuda(cudaMalloc(&data, bytes));
  return {static_cast<std::byte*>(data), cudaFree};
}

void copy_to_host(const void* from, std::span<std::byte> to) {
  if (!to.empty()) check_cuda(cudaMemcpy(to.data(), from, to.size(), cudaMemcpyDeviceToHost));
}

void copy_to_gpu(std::span<const std::byte> from, void* to) {
  if (!from.empty()) check_cuda(cudaMemcpy(to, from.data(), from.size(), cudaMemcpyHostToDevice));
}

}  // namespace lockstep
