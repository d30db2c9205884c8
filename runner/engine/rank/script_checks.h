#pragma once

#include <set>
#include <string>

#include "rank/execution.h"

// What a script may get wrong because it makes its own weights, inputs and process groups.
namespace lockstep {

// For a reference or an oracle. Throws std::runtime_error unless the script computed in the run's dtype,
// which sets the limits.
void check_script_dtype(const Execution& execution, const ForwardReport& report);

struct Repetition {
  // Why the reference does not repeat itself, or "".
  std::string problem;
  bool has_choices = true;
};

// On rank 0 alone, after a variant that did not pass. Runs the reference again, to tell a script that is not
// seeded from a variant that is wrong.
Repetition repeat_reference(const Execution& execution, const std::optional<Divergence>& first);

// Collective. The layout axes along which the ranks' taps or weights differ. A script may exchange such
// results between its calls of the model, or never.
std::set<std::string> axes_with_other_work(RunGroup& group, const Layout& layout, const ForwardReport& own);

}  // namespace lockstep
