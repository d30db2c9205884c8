#pragma once

#include <ATen/ATen.h>

namespace lockstep {

// Attention on one device. Queries, keys and values are [batch, tokens, heads, channels], and none is empty.
struct AttentionProblem {
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
  // [batch, keys], true where a key may be attended; undefined if all may.
  at::Tensor key_mask;
  // What a ring needs to merge blocks.
  bool wants_log_sum_exp = false;
};

// For a sample whose keys are all masked, both are unspecified.
struct Attended {
  at::Tensor output;
  // [batch, tokens, heads], in float32 or wider, if it was wanted.
  at::Tensor log_sum_exp;
};

// LibTorch's fused kernel, where it has one for the device and dtype.
Attended fused_attention(const AttentionProblem& problem);
// CUDA's memory-efficient kernel, the only fused one that takes float32 and a mask and gives the log-sum-exp.
// It takes no float64, and a head's channels must be a multiple of 8.
Attended efficient_attention(const AttentionProblem& problem);
// Plain matmuls and a softmax, in float32 or wider, a few queries at a time.
Attended math_attention(const AttentionProblem& problem);

}  // namespace lockstep
