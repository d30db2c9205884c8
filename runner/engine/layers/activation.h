#pragma once

#include <ATen/ATen.h>

#include <optional>
#include <stdexcept>
#include <utility>

#include "layers/tokens.h"

namespace lockstep {

// Of [batch, tokens, heads, channels].
inline constexpr int64_t kTokenAxis = 1;
inline constexpr int64_t kHeadAxis = 2;

// This rank's part of a tensor, and where it lies: [batch, tokens, channels…], each of the first two
// optional.
struct Activation {
  at::Tensor values;
  bool batched = true;
  std::optional<Tokens> tokens;
  // The channels or heads that this rank has inside a TP region.
  std::optional<Shard> channels;
  // The samples' tokens, all of them, lie end to end on the first axis: [batch × tokens, channels…].
  bool folded = false;

  static Activation shared(at::Tensor values) { return {std::move(values), false}; }

  // Other values that lie in the same way.
  Activation with(at::Tensor other) const { return {std::move(other), batched, tokens, channels, folded}; }
  int token_axis() const { return batched && !folded ? 1 : 0; }
  const Tokens& token_layout() const {
    if (!tokens) throw std::logic_error("this activation has no token axis");
    return *tokens;
  }
};

// One of something for each stream of a joint attention. Video counts as an image.
template <typename T>
struct Streams {
  T image;
  T text;
};

}  // namespace lockstep
