#pragma once

#include <string>

// CUDA's run-time compiler. It is loaded on first use, so lockstep builds without nvcc or its headers.
namespace lockstep {

struct CudaSource {
  std::string name;
  std::string text;
};

bool has_nvrtc();

// Machine code for a compute capability such as 90. `header` is what `source` may include.
std::string compile_cuda(const CudaSource& source, const CudaSource& header, int capability);

}  // namespace lockstep
