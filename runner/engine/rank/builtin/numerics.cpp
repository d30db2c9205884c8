#include "rank/builtin/numerics.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

namespace lockstep {

void apply_numerics(const Numerics& numerics, bool nan_fill) {
  if (at::get_num_threads() != numerics.threads) at::set_num_threads(numerics.threads);
  at::Context& context = at::globalContext();
  context.setAllowTF32CuBLAS(numerics.tf32);
  context.setAllowTF32CuDNN(numerics.tf32);
  // The half-precision counterpart of TF32: a matmul may round its partial sums to the input dtype.
  context.setAllowFP16ReductionCuBLAS(numerics.tf32);
  context.setAllowBF16ReductionCuBLAS(numerics.tf32);
  context.setDeterministicCuDNN(numerics.deterministic);
  // LibTorch fills only in deterministic mode. If that only warns, it still allows every operator.
  context.setDeterministicAlgorithms(numerics.deterministic || nan_fill, !numerics.deterministic);
  context.setDeterministicFillUninitializedMemory(nan_fill);
}

}  // namespace lockstep
