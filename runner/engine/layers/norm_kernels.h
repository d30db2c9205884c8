#pragma once

#include <ATen/ATen.h>

namespace lockstep {

// A norm over the last axis, on one device.
struct NormProblem {
  // As layer_norm(), rms_norm() and wide_rms_norm().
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
