#include "layers/norms.h"

#include "layers/tensors.h"

namespace lockstep {
namespace {

// In float32 or wider.
at::Tensor with_unit_rms(const at::Tensor& values, double epsilon) {
  const at::Tensor wide = upcast(values);
  return wide * at::rsqrt(wide.square().mean(-1, true) + epsilon);
}

}  // namespace

Activation layer_norm(const Module& module, const Activation& x, double epsilon) {
  return module.returns(x.with(
      at::layer_norm(x.values, {x.values.size(-1)}, module.find("weight"), module.find("bias"), epsilon)));
}

Activation rms_norm(const Module& module, const Activation& x, double epsilon) {
  const at::Tensor unit = with_unit_rms(x.values, epsilon);
  const at::Tensor weight = module.find("weight");
  return module.returns(
      x.with(weight.defined() ? unit.to(weight.scalar_type()) * weight : unit.to(x.values.scalar_type())));
}

Activation wide_rms_norm(const Module& module, const Activation& x, double epsilon) {
  return module.returns(
      x.with((with_unit_rms(x.values, epsilon) * module.weight()).to(x.values.scalar_type())));
}

}  // namespace lockstep
