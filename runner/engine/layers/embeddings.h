#pragma once

#include "layers/module.h"

namespace lockstep {

// Tables of angles are float32 in every precision, the oracle's too. Their rounding is large, and would
// otherwise count as the reference's own noise and hide small faults in every later module.

// [batch] to [batch, channels]: the cosines, then the sines, of `scale × timestep` at geometric frequencies.
at::Tensor sinusoidal_embedding(const at::Tensor& timesteps, int64_t channels, double scale);

// The two-layer perceptron that follows it: `linear_1`, `act` and `linear_2`.
Activation timestep_perceptron(const Module& module, const Activation& x);

// Turns each pair of neighbouring channels of [batch, tokens, heads, channels] by a complex unit number.
// `turns` is [all tokens, channels / 2].
Activation rotate_pairs(const Module& module, const Activation& x, const at::Tensor& turns);

}  // namespace lockstep
