#pragma once

#include <optional>
#include <string>
#include <vector>

#include "explain/diverged_tap.h"

namespace lockstep::explain {

// The wrong positions of one axis.
struct Extent {
  // "sample", "token", "row", "head", "channel" or "rank".
  std::string noun;
  int64_t size = 0;
  std::vector<Range> wrong;
  // What they line up with, as a word for programs and a phrase for people. Both may be "".
  std::string lines_up;
  std::string remark;
};

// Samples, then those of tokens, heads, channels and ranks that the tap has.
std::vector<Extent> where_wrong(const DivergedTap& scene);

}  // namespace lockstep::explain
