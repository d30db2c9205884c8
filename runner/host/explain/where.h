#pragma once

// The `where` step: finds which samples, tokens, heads, channels and ranks of a diverged tap are wrong.

#include <string>
#include <vector>

#include "explain/diverged_tap.h"

namespace lockstep::explain {

// The wrong positions of one axis.
struct AxisErrors {
  // "sample", "token", "row", "head", "channel" or "rank".
  std::string noun;
  int64_t size = 0;
  std::vector<Range> wrong;
  // The structure that the wrong positions match, such as a shard or the padding: an identifier for JSON, and
  // a phrase for text. Both are "" if there is none.
  std::string lines_up;
  std::string remark;
};

// Returns the samples first, then tokens, heads, channels and ranks where the tap has them.
std::vector<AxisErrors> locate_errors(const DivergedTap& diverged);

}  // namespace lockstep::explain
