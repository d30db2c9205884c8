// The value that layers take and return: this rank's part of a tensor, and how the whole is sharded.
#pragma once

#include <ATen/ATen.h>

#include <optional>
#include <stdexcept>
#include <utility>

#include "layers/tokens.h"

namespace lockstep {

// Axes of a [batch, tokens, heads, channels] tensor.
inline constexpr int64_t kTokenAxis = 1;
inline constexpr int64_t kHeadAxis = 2;

// `values` is [batch, tokens, channels…]. It has a batch axis if `batched`, and a token axis if `tokens` is
// set. Layers use these fields to choose collectives, and taps use them to reassemble the tensor.
struct Activation {
  at::Tensor values;
  bool batched = true;
  std::optional<Tokens> tokens;
  // The channels or heads that this rank holds inside a TP region (see layers/sequence.h).
  std::optional<Shard> channels;
  // True if the batch and all of its tokens are flattened into one axis: [batch × tokens, channels…].
  bool folded = false;

  // A tensor without a batch axis, which all samples share.
  static Activation shared(at::Tensor values) { return {std::move(values), false}; }

  // Returns other values with the same sharding, as after an elementwise operation.
  Activation with(at::Tensor other) const { return {std::move(other), batched, tokens, channels, folded}; }
  int token_axis() const { return batched && !folded ? 1 : 0; }
  const Tokens& token_layout() const {
    if (!tokens) throw std::logic_error("this activation has no token axis");
    return *tokens;
  }
};

// One value for each stream of a joint attention. Video counts as an image.
template <typename T>
struct Streams {
  T image;
  T text;
};

}  // namespace lockstep
