#pragma once

// The `lines` step: finds the lines of a Python model's or a script's code at which a tap goes wrong. The
// workers trace their operators, and python/lockstep/lines compares the traces.

#include <optional>
#include <string>

#include "explain/diverged_tap.h"
#include "explain/rerunner.h"
#include "explain/shrink_controls.h"

namespace lockstep::explain {

struct LinesResult {
  // `lines` and `operators` of schemas/explanation.schema.json.
  Json lines;
  Json operators;
  // Why there are no lines, or "".
  std::string problem;
  bool has_several_ranks = false;
};

// Returns the reason why the step does not apply, or "" if it does.
std::string why_no_lines(const Case& test_case, const Cell& cell);

// `normal` is a run of `derived` that diverges. `passed` are the run's passing combinations, nearest first.
LinesResult find_lines(Rerunner& rerunner, const DerivedCase& derived, const ComparedRun& normal,
                       const std::vector<Control>& passed);

std::string lines_text(const LinesResult& found);

}  // namespace lockstep::explain
