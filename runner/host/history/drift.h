#pragma once

// Detects drift: a reference that computes different values than it did in the baseline.

#include "results/changes.h"
#include "results/saved_run.h"

namespace lockstep {

// Compares each reference that both runs have. Fills `drift`, `references_checked` and `unchecked`.
void add_drift(const SavedRun& baseline, const SavedRun& current, Changes& changes);

}  // namespace lockstep
