// Rotary position embeddings (RoPE) from cosine and sine tables. `x` is [batch, tokens, heads, channels].
// Tables cover all tokens and heads, and each function selects this rank's part.
#pragma once

#include "layers/module.h"

namespace lockstep {

// Both tables are [batch or 1, all tokens, all heads or 1, angles].
struct Angles {
  at::Tensor cos;
  at::Tensor sin;
};

// Selects the rows of `table` for the tokens that `x` holds. `axis` is the table's token axis.
at::Tensor rotary_rows(const Module& module, const Activation& x, const at::Tensor& table, int64_t axis);

// Selects the part of a `cos` or `sin` table for the tokens and heads that `x` holds.
at::Tensor local_rotary_table(const Module& module, const Activation& x, const at::Tensor& table);

// Interleaved RoPE: rotates channels 2i and 2i + 1 by angle i, in float32 or wider.
Activation rotate_neighbours(const Module& module, const Activation& x, const Angles& angles);

// Rotate-half RoPE: with n angles, rotates channels i and n + i in `x`'s dtype. The rest are unchanged.
Activation rotate_halves(const Module& module, const Activation& x, const Angles& angles);

}  // namespace lockstep
