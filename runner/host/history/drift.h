#pragma once

#include "results/changes.h"
#include "results/saved_run.h"

namespace lockstep {

// Holds each reference that both runs have against its earlier self. Fills `drift`, `references_checked`
// and `unchecked`.
void add_drift(const SavedRun& baseline, const SavedRun& tonight, Changes& changes);

}  // namespace lockstep
