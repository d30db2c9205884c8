#pragma once

#include <ATen/ATen.h>

#include "layers/activation.h"

namespace lockstep {

// Each of `shift`, `scale` and `gate` has one row for each sample, or for each of this rank's tokens.

inline Activation modulate(const Activation& x, const at::Tensor& shift, const at::Tensor& scale) {
  return x.with((x.values * (1 + scale)) + shift);
}

inline Activation add_gated(const Activation& stream, const at::Tensor& gate, const Activation& update) {
  return stream.with(stream.values + (gate * update.values));
}

// Keeps a float16 stream from overflowing to infinity. Other types pass unchanged.
inline Activation clip_float16(const Activation& x) {
  constexpr double kLargest = 65504;
  return x.values.scalar_type() == at::kHalf ? x.with(x.values.clamp(-kLargest, kLargest)) : x;
}

}  // namespace lockstep
