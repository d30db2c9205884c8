#include "layers/norm_kernels.h"

#include "layers/tensors.h"

namespace lockstep {

at::Tensor plain_norm(const NormProblem& problem) {
  const auto& [kind, values, epsilon, weight, bias] = problem;
  if (kind == NormProblem::Kind::layer)
    return at::layer_norm(values, {values.size(-1)}, weight, bias, epsilon);
  const at::Tensor wide = upcast(values);
  const at::Tensor unit = wide * at::rsqrt(wide.square().mean(-1, true) + epsilon);
  if (!weight.defined()) return unit.to(values.scalar_type());
  if (kind == NormProblem::Kind::rms) return unit.to(weight.scalar_type()) * weight;
  return (unit * weight).to(values.scalar_type());
}

}  // namespace lockstep
