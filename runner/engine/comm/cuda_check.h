#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace lockstep {

inline void check_cuda(cudaError_t result) {
  if (result == cudaSuccess) return;
  // Left in place, the error would surface again at LibTorch's next kernel launch.
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(result));
}

}  // namespace lockstep
