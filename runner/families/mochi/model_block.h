#pragma once

#include <optional>
#include <tuple>

#include "layers/rotary.h"
#include "mochi/family.h"

namespace lockstep::mochi {

// What every block is given besides the two streams.
struct Conditions {
  Activation time;
  // [batch, all text tokens], true for the real ones.
  at::Tensor prompt_mask;
  // The video's. The text has no positions.
  std::optional<Angles> angles;

  auto tensors() { return std::tie(time, prompt_mask, angles); }
};

// The caller taps the result, since a block on its own gathers it first.
Streams<Activation> block(const Module& module, const BlockSettings& settings, Streams<Activation> x,
                          const Conditions& conditions);

}  // namespace lockstep::mochi
