#pragma once

#include <string>

#include "results/changes.h"
#include "results/saved_run.h"
#include "terminal/style.h"

namespace lockstep {

// Fills the six lists of combinations. A pure function.
Changes sort_results(const RunRecord& before, const RunRecord& now);

// All that changed. It reads both runs' files, and lists those that it cannot read as `unchecked`.
Changes changes_since(const SavedRun& baseline, const SavedRun& tonight);

// For the terminal.
std::string to_text(const Changes& changes, const Style& style);

}  // namespace lockstep
