#pragma once

#include <ATen/ATen.h>

#include <array>

#include "layers/module.h"

namespace lockstep {

// Each of `shift`, `scale` and `gate` has one row for each sample, or for each of this rank's tokens.
struct Modulation {
  at::Tensor shift;
  at::Tensor scale;
  at::Tensor gate;
};

// Cuts the last axis into the attention's modulation and the feed-forward's.
std::array<Modulation, 2> block_modulations(const at::Tensor& rows);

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

// A layer norm whose scale and shift come from `condition`: `silu`, `linear` and `norm`.
Activation adaptive_layer_norm(const Module& module, const Activation& x, const Activation& condition,
                               double epsilon);

}  // namespace lockstep
