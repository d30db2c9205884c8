#pragma once

#include <ATen/ATen.h>

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "layers/activation.h"
#include "layers/attention_kernels.h"
#include "layers/collectives.h"
#include "layers/norm_kernels.h"

namespace lockstep {

class Module;
struct Heads;
struct HeadSteps;

using Qkv = std::array<Activation, 3>;

// The steps that the layers take from outside, each set to its plain form. A patch or a planted fault
// replaces or wraps one, so that the layers themselves know of neither.
struct Operators {
  Operators();

  // A linear in its form under `tp`, before it is tapped.
  std::function<Activation(const Module& module, const Activation& x)> linear;
  // One rank's x × weightᵀ + bias. `bias` may be undefined.
  std::function<at::Tensor(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias)> matmul;
  // Adds up the tp ranks' products in the row-split linear at `module`, before its bias.
  std::function<Activation(const Module& module, const Activation& partial)> sum_partials;
  std::function<at::Tensor(const Module& module, const NormProblem&)> normalise;

  // Runs and taps the query, key and value linears on one input.
  std::function<Qkv(const std::array<Module, 3>& linears, const Activation& x)> project_qkv;
  // Normalises and turns one stream's queries and keys, and taps the norms.
  std::function<Heads(const Module& module, const HeadSteps& steps, Qkv qkv)> prepare_heads;
  std::function<Qkv(const Module& module, const std::vector<Heads>& streams)> join_heads;
  // The rows of a rotary table that this rank's tokens take.
  std::function<std::vector<Range>(const Mesh& mesh, const Tokens& tokens)> rotary_positions;
  // All of attention(), its collectives included, up to the merging of the heads.
  std::function<Activation(const Module& module, const Qkv& qkv, const at::Tensor& key_mask)> attend_heads;
  // One step of a ring, on the keys that started at the rank `owner`. The problem's mask covers all tokens.
  std::function<Attended(const Module& module, const AttentionProblem&, const Holdings& blocks, int owner)>
      attend_ring_block;
  // The columns of a [batch, tokens] mask for keys that lie in the order of `positions`.
  std::function<at::Tensor(const at::Tensor& mask, const std::vector<Range>& positions)> mask_for_keys;
  std::function<Attended(const AttentionProblem&)> attend;

  // Each changes how this thread runs LibTorch's operators, as autocast does, for as long as its result
  // lives.
  std::vector<std::function<std::shared_ptr<void>(at::Device)>> modes;
  // Whoever runs a model, or one of its modules, holds this meanwhile.
  [[nodiscard]] std::shared_ptr<void> enter_modes(at::Device device) const;
};

}  // namespace lockstep
