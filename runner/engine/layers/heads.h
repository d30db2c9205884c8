#pragma once

#include <optional>

#include "family/parts.h"
#include "layers/module.h"
#include "layers/rotary.h"

namespace lockstep {

// The steps from a stream to what attention() takes. `module` is the attention.

// How queries and keys are given their positions.
struct Rotation {
  // As rotate_neighbours(), rotate_halves() and rotate_pairs().
  enum class Kind : uint8_t { none, neighbours, halves, pairs };

  Kind kind = Kind::none;
  Angles angles;
  // For `pairs`, in place of `angles`.
  at::Tensor turns;

  static Rotation of(Kind kind, const std::optional<Angles>& angles) {
    return angles ? Rotation{kind, *angles} : Rotation{};
  }
  static Rotation of_pairs(at::Tensor turns) { return {Kind::pairs, {}, std::move(turns)}; }
};

// What is done to each head of the queries and of the keys: an RMS norm, and then a rotation.
struct HeadSteps {
  QkvNames names;
  NormProblem::Kind norm;
  double epsilon = 0;
  Rotation rotation;
};

// One stream's queries, keys and values on their way to join_heads().
struct Heads {
  struct Due {
    HeadSteps steps;
    std::array<NormProblem, 2> norms;
  };

  Qkv qkv;
  // The steps, if a patch has put them off until the streams are joined.
  std::optional<Due> due;
};

// The queries, keys and values of `x`, with their heads split.
Qkv project_heads(const Module& module, const QkvNames& names, const Activation& x, int64_t head_dim);
Heads prepare_heads(const Module& module, const HeadSteps& steps, Qkv qkv);
// One stream, or several end to end.
Qkv join_heads(const Module& module, const std::vector<Heads>& streams);

// The plain forms of Operators::prepare_heads and Operators::join_heads.
Heads prepare_step_by_step(const Module& module, const HeadSteps& steps, Qkv qkv);
Qkv join_prepared(const Module& module, const std::vector<Heads>& streams);

Activation rotated(const Module& module, const Activation& x, const Rotation& rotation);
// The rotation's angles for the tokens and heads that `x` holds; undefined if there is none.
Angles own_angles(const Module& module, const Activation& x, const Rotation& rotation);

}  // namespace lockstep
