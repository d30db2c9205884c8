// Mochi's transformer block, which the families `mochi` and `mochi_block` share.
#pragma once

#include <optional>
#include <tuple>

#include "layers/rotary.h"
#include "mochi/family.h"

namespace lockstep::mochi {

// The inputs of every block besides the two streams.
struct Conditions {
  Activation time;
  // [batch, all text tokens], true for the real ones.
  at::Tensor prompt_mask;
  // The rotary tables of the video. The text has no positions.
  std::optional<Angles> angles;

  auto tensors() { return std::tie(time, prompt_mask, angles); }
};

// The caller taps the result, because `mochi_block` gathers it first.
Streams<Activation> block(const Module& module, const BlockSettings& settings, Streams<Activation> x,
                          const Conditions& conditions);

}  // namespace lockstep::mochi
