#pragma once

// The `shrink` step: searches for a smaller case that still shows the same divergence.

#include <string>
#include <vector>

#include "explain/rerunner.h"
#include "explain/shrink_controls.h"

namespace lockstep::explain {

struct ShrinkResult {
  // Maps each changed setting to its `from` and `to` values.
  Json changes = Json::object();
  // A complete case file, which was run and diverges at `tap`.
  std::string text;
  std::string tap;
  // The reason why the search ended early, or "" if it finished.
  std::string stopped;
  // The ids of the controls, which pass with the same changes.
  std::vector<std::string> controls;
  // The number of smaller cases that diverged as wanted, but in which a control did not pass.
  int rejected_by_controls = 0;
};

// Shrinks `derived` while the first diverging tap and the divergence kind stay as in its `verdict`, and the
// `controls` still pass.
ShrinkResult shrink(Rerunner& rerunner, const DerivedCase& derived, const Verdict& verdict,
                    const std::vector<Control>& controls, const std::string& name);

}  // namespace lockstep::explain
