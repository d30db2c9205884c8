#pragma once

#include <ATen/ATen.h>

#include <array>

#include "layers/norm_kernels.h"
#include "patches/fused_qk_norm_rope_launch.h"

namespace lockstep {

// One stream's way into an attention, on one device. Its heads are [batch, tokens, heads, channels], with any
// strides as long as the channels lie side by side.
struct EntryProblem {
  // The RMS norms of the queries and of the keys, with their values.
  std::array<NormProblem, 2> norms;
  at::Tensor values;
  // [batch or 1, tokens, heads or 1, angles]; undefined for no rotation.
  at::Tensor cos;
  at::Tensor sin;
  // As rotate_halves(), and not as rotate_neighbours().
  bool halves = false;
  // Where the queries, keys and values go.
  std::array<at::Tensor, 3> results;
  // Where the queries and the keys also go before they are turned. Either may be undefined.
  std::array<at::Tensor, 2> tapped;
};

struct EntryCall {
  entry::Form form;
  entry::Rows rows;
};

// The problem as the kernels take it. Throws if they would misread it.
EntryCall entry_call(const EntryProblem& problem);

// Norms, rotation and the change of layout in one pass.
void run_entry(const EntryProblem& problem);

}  // namespace lockstep
