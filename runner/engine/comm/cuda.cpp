#include <fmt/format.h>

#include "comm/cuda_check.h"
#include "comm/gpu.h"

namespace lockstep {
namespace {

// Formats the UUID as nvidia-smi does.
std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (size_t i = 0; i < sizeof(uuid.bytes); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

Gpu describe(int index) {
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, index));
  return {index, properties.name, uuid_text(properties.uuid),
          fmt::format("{:04x}:{:02x}:{:02x}", properties.pciDomainID, properties.pciBusID,
                      properties.pciDeviceID),
          static_cast<int64_t>(properties.totalGlobalMem)};
}

}  // namespace

VisibleGpus find_gpus() {
  try {
    int driver = 0;
    check_cuda(cudaDriverGetVersion(&driver));
    if (driver == 0) return {{}, "no NVIDIA driver is installed"};
    int count = 0;
    check_cuda(cudaGetDeviceCount(&count));
    VisibleGpus visible{{}, count == 0 ? "no GPU is visible" : ""};
    for (int index = 0; index < count; ++index) visible.gpus.push_back(describe(index));
    return visible;
  } catch (const std::runtime_error& error) {
    return {{}, error.what()};
  }
}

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
