// Turns a stream into the queries, keys and values for attention(). Call project_heads(), prepare_heads() and
// join_heads() in that order, with the attention as `module`. A patch may fuse them.
#pragma once

#include <optional>

#include "family/parts.h"
#include "layers/module.h"
#include "layers/rotary.h"

namespace lockstep {

// The rotary position embedding to apply to queries and keys.
struct Rotation {
  // Selects rotate_neighbours(), rotate_halves() or rotate_pairs().
  enum class Kind : uint8_t { none, neighbours, halves, pairs };

  Kind kind = Kind::none;
  Angles angles;
  // The complex table that `pairs` uses instead of `angles`.
  at::Tensor turns;

  static Rotation of(Kind kind, const std::optional<Angles>& angles) {
    return angles ? Rotation{kind, *angles} : Rotation{};
  }
  static Rotation of_pairs(at::Tensor turns) { return {Kind::pairs, {}, std::move(turns)}; }
};

// The steps applied to each head of the queries and keys: an RMS norm, then the rotary embedding.
struct HeadSteps {
  QkvNames names;
  NormProblem::Kind norm;
  double epsilon = 0;
  Rotation rotation;
};

// One stream's queries, keys and values, between prepare_heads() and join_heads().
struct Heads {
  struct Due {
    HeadSteps steps;
    std::array<NormProblem, 2> norms;
  };

  Qkv qkv;
  // Set if a patch has deferred the steps to join_heads(). `qkv` is then not yet normalised or rotated.
  std::optional<Due> due;
};

// Projects `x` to queries, keys and values, each [batch, tokens, heads, channels].
Qkv project_heads(const Module& module, const QkvNames& names, const Activation& x, int64_t head_dim);
// Applies `steps` to the queries and keys, and taps the norms.
Heads prepare_heads(const Module& module, const HeadSteps& steps, Qkv qkv);
// Concatenates the streams along the token axis. Call it for a single stream too.
Qkv join_heads(const Module& module, const std::vector<Heads>& streams);

// The defaults for Operators::prepare_heads and Operators::join_heads.
Heads prepare_step_by_step(const Module& module, const HeadSteps& steps, Qkv qkv);
Qkv join_prepared(const Module& module, const std::vector<Heads>& streams);

Activation rotated(const Module& module, const Activation& x, const Rotation& rotation);
// The part of the rotation's tables for the tokens and heads that `x` holds. Undefined for Kind::none.
Angles local_angles(const Module& module, const Activation& x, const Rotation& rotation);

}  // namespace lockstep
