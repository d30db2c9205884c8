#pragma once

#include <optional>
#include <string>
#include <vector>

#include "explain/diverged_tap.h"

namespace lockstep::explain {

struct Pattern {
  // A word for programs. docs/explain.md lists them.
  std::string name;
  // What was seen, in a sentence.
  std::string evidence;
  // The root mean square of the error that it leaves, as a share of that of the error itself.
  std::optional<double> unexplained;
};

// What the error looks like. Empty for "no known pattern": one is named only if it accounts for the error
// down to the rounding.
std::vector<Pattern> patterns_in(const DivergedTap& scene);

}  // namespace lockstep::explain
