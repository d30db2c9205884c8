// The replaceable steps of the layers. Patches and injected faults replace or wrap these functions, so the
// layers contain no code for either.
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

// Queries, keys and values, in that order.
using Qkv = std::array<Activation, 3>;

// The constructor sets every step to its default, unpatched implementation.
struct Operators {
  Operators();

  // A whole linear layer, including its `tp` collectives but not its tap.
  std::function<Activation(const Module& module, const Activation& x)> linear;
  // Computes x × weightᵀ + bias on one rank. `bias` may be undefined.
  std::function<at::Tensor(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias)> matmul;
  // Sums the partial products of a row-split linear over the tp ranks, before the bias is added.
  std::function<Activation(const Module& module, const Activation& partial)> sum_partials;
  std::function<at::Tensor(const Module& module, const NormProblem&)> normalise;

  // Runs and taps the query, key and value linears on one input.
  std::function<Qkv(const std::array<Module, 3>& linears, const Activation& x)> project_qkv;
  // Normalises and rotates one stream's queries and keys, and taps the norms.
  std::function<Heads(const Module& module, const HeadSteps& steps, Qkv qkv)> prepare_heads;
  std::function<Qkv(const Module& module, const std::vector<Heads>& streams)> join_heads;
  // The rows of a rotary table that belong to this rank's tokens.
  std::function<std::vector<Range>(const Mesh& mesh, const Tokens& tokens)> rotary_positions;
  // All of attention(), including its collectives, except the final merge of the heads.
  std::function<Activation(const Module& module, const Qkv& qkv, const at::Tensor& key_mask)> attend_heads;
  // One step of ring attention, on the keys that started on rank `owner`. The mask covers all tokens.
  std::function<AttentionResult(const Module& module, const AttentionProblem&, const PositionsByRank& blocks,
                                int owner)>
      attend_ring_block;
  // Selects the columns of a [batch, all tokens] mask for keys that are ordered as `positions`.
  std::function<at::Tensor(const at::Tensor& mask, const std::vector<Range>& positions)> mask_for_keys;
  // The attention kernel on one device.
  std::function<AttentionResult(const AttentionProblem&)> attend;

  // Each returns a scope guard that changes how this thread runs LibTorch operators, as autocast does.
  std::vector<std::function<std::shared_ptr<void>(at::Device)>> modes;
  // Enters all modes. Keep the result alive while the model, or one of its modules, runs.
  [[nodiscard]] std::shared_ptr<void> enter_modes(at::Device device) const;
};

}  // namespace lockstep
