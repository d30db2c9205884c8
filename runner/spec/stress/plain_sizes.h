#pragma once

// Guesses which of the sizes that a Python model's case writes as numbers are token counts or spatial sizes.

#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// An axis of an input whose size the case gives as a number instead of a named dim.
struct UnnamedAxis {
  std::string input;
  size_t axis = 0;
  int64_t size = 0;

  // Such as "hidden_states[2]".
  std::string name() const;
};

// The axes that have the same number and do not look like channels. They vary together.
struct PlainSize {
  // Named after its axes: "x[1]=mask[1]".
  Dim dim;
  std::vector<UnnamedAxis> axes;
  // True if one of them belongs to an image or a video.
  bool is_spatial = false;
};

std::vector<PlainSize> plain_sizes(const Preset& preset);

// Returns the preset as if it had each of those sizes under `dims`.
Preset with_plain_sizes_named(Preset preset);

}  // namespace lockstep
