// Compiles CUDA source at run time. NVRTC is opened on first use, so the build needs no CUDA toolkit.
#pragma once

#include <string>

namespace lockstep {

struct CudaSource {
  std::string name;
  std::string text;
};

bool has_nvrtc();

// Returns machine code for a compute capability such as 90, or PTX for the driver to finish if the GPU is
// newer than NVRTC. `source` may include `header` by its name.
std::string compile_cuda(const CudaSource& source, const CudaSource& header, int capability);

}  // namespace lockstep
