#include "rank/builtin/numerics.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

namespace lockstep {

void apply_numerics(const Numerics& numerics) {
  if (at::get_num_threads() != numerics.threads) at::set_num_threads(numerics.threads);
  at::Context& context = at::globalContext();
  context.setAllowTF32CuBLAS(numerics.tf32);
  context.setAllowTF32CuDNN(numerics.tf32);
  // The half-precision counterpart of TF32: a matmul may round its partial sums to the input dtype.
  context.setAllowFP16ReductionCuBLAS(numerics.tf32);
  context.setAllowBF16ReductionCuBLAS(numerics.tf32);
  context.setDeterministicCuDNN(numerics.deterministic);
  context.setDeterministicAlgorithms(numerics.deterministic, false);
  // Deterministic mode would otherwise fill every new tensor, at the cost of a pass over it.
  context.setDeterministicFillUninitializedMemory(false);
}

}  // namespace lockstep
