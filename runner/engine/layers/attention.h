// Self-attention under any layout. The collectives for `ulysses`, `sp` and `ring` run here.
#pragma once

#include <array>

#include "layers/module.h"

namespace lockstep {

// Reshapes [batch, tokens, heads × channels] to [batch, tokens, heads, channels].
Activation split_heads(const Activation& x, int64_t head_dim);

// Attends over all tokens, however they are sharded. `qkv` is [batch, tokens, heads, channels], usually from
// join_heads(), and the result is [batch, tokens, heads × channels]. The optional `key_mask` is [batch, all
// tokens], true for keys to attend to, and the same on every rank.
Activation attention(const Module& module, const Qkv& qkv, const at::Tensor& key_mask = {});

// The default for Operators::attend_heads.
Activation distributed_attention(const Module& module, const Qkv& qkv, const at::Tensor& key_mask);

// Runs attention() on the concatenation [first, second], and splits the result back into the two streams.
std::array<Activation, 2> joint_attention(const Module& module, const Heads& first, const Heads& second,
                                          const at::Tensor& key_mask = {});

}  // namespace lockstep
