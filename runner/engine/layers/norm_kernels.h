// Normalisation over the last axis, on one device. Models call the layers in layers/norms.h, which use this.
#pragma once

#include <ATen/ATen.h>

namespace lockstep {

struct NormProblem {
  // Selects the arithmetic of layer_norm(), rms_norm() or wide_rms_norm().
  enum class Kind : uint8_t { layer, rms, wide_rms };

  Kind kind = Kind::layer;
  at::Tensor values;
  double epsilon = 0;
  // Either may be undefined.
  at::Tensor weight;
  at::Tensor bias;
};

at::Tensor plain_norm(const NormProblem& problem);

}  // namespace lockstep
