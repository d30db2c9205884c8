// Turns a CUDA runtime error into an exception.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace lockstep {

inline void check_cuda(cudaError_t result) {
  if (result == cudaSuccess) return;
  // Clear the error, or LibTorch's next kernel launch would report it again.
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(result));
}

}  // namespace lockstep
