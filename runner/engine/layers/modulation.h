// The adaptive shift, scale and gate (AdaLN) of diffusion transformers.
#pragma once

#include <ATen/ATen.h>

#include <array>

#include "layers/module.h"

namespace lockstep {

// Each tensor has one row per sample, or one row per token on this rank.
struct Modulation {
  at::Tensor shift;
  at::Tensor scale;
  at::Tensor gate;
};

// Splits the last axis into six chunks: shift, scale and gate for the attention, then for the feed-forward.
std::array<Modulation, 2> block_modulations(const at::Tensor& rows);

inline Activation modulate(const Activation& x, const at::Tensor& shift, const at::Tensor& scale) {
  return x.with((x.values * (1 + scale)) + shift);
}

inline Activation add_gated(const Activation& stream, const at::Tensor& gate, const Activation& update) {
  return stream.with(stream.values + (gate * update.values));
}

// Clamps float16 values to the finite range. Other dtypes pass unchanged.
inline Activation clip_float16(const Activation& x) {
  constexpr double kLargest = 65504;
  return x.values.scalar_type() == at::kHalf ? x.with(x.values.clamp(-kLargest, kLargest)) : x;
}

// A layer norm with a scale and shift computed from `condition`. Its submodules are `silu`, `linear`, `norm`.
Activation adaptive_layer_norm(const Module& module, const Activation& x, const Activation& condition,
                               double epsilon);

}  // namespace lockstep
