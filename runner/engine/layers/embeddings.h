// Timestep embeddings, and rotary embeddings with a complex table. For real tables, see layers/rotary.h.
//
// Keep tables of angles in float32 at every precision, even in the oracle. Their rounding error is large. If
// the oracle did not share it, it would count as reference noise and hide small bugs in later modules.
#pragma once

#include "layers/module.h"

namespace lockstep {

// Maps [batch] to [batch, channels]: cosines, then sines, of `scale × timestep` at geometric frequencies.
at::Tensor sinusoidal_embedding(const at::Tensor& timesteps, int64_t channels, double scale);

// The MLP that follows sinusoidal_embedding(). Its submodules are `linear_1`, `act` and `linear_2`.
Activation timestep_perceptron(const Module& module, const Activation& x);

// Multiplies each pair of adjacent channels of `x`, [batch, tokens, heads, channels], by a complex number of
// modulus 1. `turns` holds those numbers and is [all tokens, channels / 2].
Activation rotate_pairs(const Module& module, const Activation& x, const at::Tensor& turns);

}  // namespace lockstep
