#include "layers/norms.h"

namespace lockstep {
namespace {

Activation run_norm(const Module& module, const Activation& x, const NormProblem& problem) {
  return module.returns(x.with(module.context().operators.normalise(module, problem)));
}

}  // namespace

Activation layer_norm(const Module& module, const Activation& x, double epsilon) {
  return run_norm(module, x,
                  {NormProblem::Kind::layer, x.values, epsilon, module.find("weight"), module.find("bias")});
}

Activation rms_norm(const Module& module, const Activation& x, double epsilon) {
  return run_norm(module, x, {NormProblem::Kind::rms, x.values, epsilon, module.find("weight")});
}

Activation wide_rms_norm(const Module& module, const Activation& x, double epsilon) {
  return run_norm(module, x, {NormProblem::Kind::wide_rms, x.values, epsilon, module.weight()});
}

}  // namespace lockstep
