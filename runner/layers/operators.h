#pragma once

#include <ATen/ATen.h>

#include <array>
#include <functional>
#include <vector>

#include "layers/activation.h"
#include "layers/attention_kernels.h"

namespace lockstep {

class Module;

using Qkv = std::array<Activation, 3>;

// The steps that the layers take from outside, each set to its plain form. A patch or a planted fault
// replaces or wraps one, so that the layers themselves know of neither.
struct Operators {
  Operators();

  // Runs and taps the query, key and value linears on one input.
  std::function<Qkv(const std::array<Module, 3>& linears, const Activation& x)> project_qkv;
  // The columns of a [batch, tokens] mask for keys that lie in the order of `positions`.
  std::function<at::Tensor(const at::Tensor& mask, const std::vector<Range>& positions)> mask_for_keys;
  std::function<Attended(const AttentionProblem&)> attend;
};

}  // namespace lockstep
