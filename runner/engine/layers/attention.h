#pragma once

#include <array>

#include "layers/module.h"

namespace lockstep {

// [batch, tokens, heads × channels] to [batch, tokens, heads, channels].
Activation split_heads(const Activation& x, int64_t head_dim);

// Self-attention over all tokens, however they are spread: `ulysses`, `sp` and `ring` happen here. Queries,
// keys and values have their heads split, and the result has them merged again. `key_mask` is
// [batch, all tokens], the same on every rank, or undefined.
Activation attention(const Module& module, const Qkv& qkv, const at::Tensor& key_mask = {});

// The plain form of Operators::attend_heads.
Activation attend_spread_heads(const Module& module, const Qkv& qkv, const at::Tensor& key_mask);

// attention() over two streams as one, [first, second], and each stream's share of the result.
std::array<Activation, 2> joint_attention(const Module& module, const Heads& first, const Heads& second,
                                          const at::Tensor& key_mask = {});

}  // namespace lockstep
