#pragma once

#include "layers/module.h"

namespace lockstep {

// Rotary embeddings that are given as real tables. `x` is [batch, tokens, heads, channels].

// Both are [batch or 1, all tokens, all heads or 1, angles].
struct Angles {
  at::Tensor cos;
  at::Tensor sin;
};

// The rows of a table with one for each token, along `axis`, that turn the tokens of `x`.
at::Tensor rotary_rows(const Module& module, const Activation& x, const at::Tensor& table, int64_t axis);

// The part of `cos` or `sin` for the tokens and heads of `x`.
at::Tensor own_table(const Module& module, const Activation& x, const at::Tensor& table);

// Turns each pair of neighbouring channels by its angle, in float32 or wider.
Activation rotate_neighbours(const Module& module, const Activation& x, const Angles& angles);

// With n angles, turns channel i against channel n + i in `x`'s own dtype. Those from 2n on stay.
Activation rotate_halves(const Module& module, const Activation& x, const Angles& angles);

}  // namespace lockstep
