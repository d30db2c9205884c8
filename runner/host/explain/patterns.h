#pragma once

// The `pattern` step: recognizes known kinds of error, such as a wrong scale, swapped tokens or a wrong mask.

#include <optional>
#include <string>
#include <vector>

#include "explain/diverged_tap.h"

namespace lockstep::explain {

struct Pattern {
  // A stable identifier. docs/explain.md lists them.
  std::string name;
  // One sentence for the user.
  std::string evidence;
  // The RMS of the residual divided by the RMS of the error.
  std::optional<double> unexplained;
};

// Returns only patterns that explain the error down to rounding noise, so the result may be empty. It
// always is if the tap has an alignment_doubt().
std::vector<Pattern> find_patterns(const DivergedTap& diverged);

}  // namespace lockstep::explain
