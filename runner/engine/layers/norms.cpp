#include "layers/norms.h"

#include "layers/call.h"
#include "layers/tensors.h"

namespace lockstep {
namespace {

Activation run_norm(const Module& module, const Activation& x, NormProblem::Kind kind, double epsilon) {
  const at::Tensor weight = kind == NormProblem::Kind::wide_rms ? module.weight() : module.find("weight");
  const at::Tensor bias = kind == NormProblem::Kind::layer ? module.find("bias") : at::Tensor();
  return module.returns(
      x.with(module.context().operators.normalise(module, {kind, x.values, epsilon, weight, bias})));
}

}  // namespace

Activation layer_norm(const Module& module, const Activation& x, double epsilon) {
  return call_module(run_norm, module, x, NormProblem::Kind::layer, epsilon);
}

Activation rms_norm(const Module& module, const Activation& x, double epsilon) {
  return call_module(run_norm, module, x, NormProblem::Kind::rms, epsilon);
}

Activation wide_rms_norm(const Module& module, const Activation& x, double epsilon) {
  return call_module(run_norm, module, x, NormProblem::Kind::wide_rms, epsilon);
}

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
