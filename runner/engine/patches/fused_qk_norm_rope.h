// A fused kernel that RMS-normalises queries and keys, applies the rotary embedding, and writes queries, keys
// and values in the attention's memory layout, all in one pass.
#pragma once

#include <ATen/ATen.h>

#include <array>

#include "layers/norm_kernels.h"
#include "patches/fused_qk_norm_rope_launch.h"

namespace lockstep {

// One stream's tensors, on one device. Queries, keys and values are [batch, tokens, heads, channels]. They
// may have any strides, but the channels must be contiguous.
struct QkNormRopeProblem {
  // The queries and the keys, each with its RMS norm.
  std::array<NormProblem, 2> norms;
  at::Tensor values;
  // [batch or 1, tokens, heads or 1, angles]; undefined for no rotation.
  at::Tensor cos;
  at::Tensor sin;
  // True for rotate_halves(), false for rotate_neighbours().
  bool halves = false;
  // The output tensors for the queries, keys and values.
  std::array<at::Tensor, 3> results;
  // Optional outputs for the queries and keys after the norm and before the rotation.
  std::array<at::Tensor, 2> tapped;
};

struct QkNormRopeCall {
  qk_norm_rope::Form form;
  qk_norm_rope::Rows rows;
};

// Converts the problem to kernel arguments. Throws on unsupported shapes, strides or dtypes.
QkNormRopeCall qk_norm_rope_call(const QkNormRopeProblem& problem);

// Runs the kernel on the device of the tensors.
void run_qk_norm_rope(const QkNormRopeProblem& problem);

}  // namespace lockstep
