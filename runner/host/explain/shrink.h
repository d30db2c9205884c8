#pragma once

// The `shrink` step: searches for a smaller case that still shows the same divergence.

#include <string>

#include "explain/rerunner.h"

namespace lockstep::explain {

struct ShrinkResult {
  // Maps each changed setting to its `from` and `to` values.
  Json changes = Json::object();
  // A complete case file, which was run and diverges at `tap`.
  std::string text;
  std::string tap;
  // The reason why the search ended early, or "" if it finished.
  std::string stopped;
};

// Shrinks `derived` while the first diverging tap and the divergence kind stay as in its `verdict`.
ShrinkResult shrink(Rerunner& rerunner, const DerivedCase& derived, const Verdict& verdict,
                    const std::string& name);

}  // namespace lockstep::explain
