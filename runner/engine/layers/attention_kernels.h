// Attention kernels for one device. Models call attention() in layers/attention.h, which uses these.
#pragma once

#include <ATen/ATen.h>

namespace lockstep {

// Queries, keys and values are [batch, tokens, heads, channels], and must not be empty.
struct AttentionProblem {
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
  // [batch, keys], true for keys to attend to. Undefined means all keys.
  at::Tensor key_mask;
  // Ring attention needs the log-sum-exp to merge its blocks.
  bool wants_log_sum_exp = false;
};

// Both fields are unspecified for a sample whose keys are all masked.
struct AttentionResult {
  at::Tensor output;
  // [batch, tokens, heads], in float32 or wider. Defined only if `wants_log_sum_exp` was set.
  at::Tensor log_sum_exp;
};

// Uses LibTorch's fused kernel for the device and dtype, or math_attention() if there is none.
AttentionResult fused_attention(const AttentionProblem& problem);
// CUDA's memory-efficient kernel: the only fused one that supports float32, a mask and the log-sum-exp. It
// does not support float64, and the head size must be a multiple of 8.
AttentionResult efficient_attention(const AttentionProblem& problem);
// Unfused matmuls and a softmax, in float32 or wider. It saves memory by chunking the queries.
AttentionResult math_attention(const AttentionProblem& problem);

}  // namespace lockstep
