// For LD_PRELOAD. It makes ATen's `linear` behave as every call does after a CUDA kernel's illegal address:
// it fails until the process ends. That starts in the process that deletes the file $LOCKSTEP_TEST_FAILURE.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <stdexcept>

// Returned as an at::Tensor is, through a hidden pointer.
using Tensor = std::unique_ptr<int>;

#define LINEAR "_ZN2at4_ops6linear4callERKNS_6TensorES4_RKSt8optionalIS2_E"

// NOLINTNEXTLINE(misc-use-internal-linkage): the loader must find it.
Tensor linear(const void* input, const void* weight, const void* bias) asm(LINEAR);

Tensor linear(const void* input, const void* weight, const void* bias) {
  static bool has_failed = false;
  const char* file = std::getenv("LOCKSTEP_TEST_FAILURE");
  has_failed = has_failed || (file != nullptr && unlink(file) == 0);
  if (has_failed) throw std::runtime_error("CUDA error: an illegal memory access was encountered");
  return reinterpret_cast<decltype(&linear)>(dlsym(RTLD_NEXT, LINEAR))(input, weight, bias);
}
