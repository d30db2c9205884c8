#pragma once

// Compares a run with an earlier run, its baseline.

#include <string>

#include "compare/tolerance.h"
#include "results/changes.h"
#include "results/saved_run.h"
#include "terminal/style.h"

namespace lockstep {

// Classifies the combinations by their old and new status (newly failing, fixed, ...), and finds the
// divergences that got far worse. Reads no files.
Changes classify_changes(const RunRecord& before, const RunRecord& now);

// Also finds environment changes, drifted references and rising noise ratios. This reads both runs'
// activation files; unreadable ones are listed in `unchecked`.
Changes changes_since(const SavedRun& baseline, const SavedRun& current);

// The part of changes_since() that finds references whose values changed. Fills `drift`,
// `references_checked` and `unchecked`.
void add_drift(const SavedRun& baseline, const SavedRun& current, Changes& changes);

// The tolerance that the run recorded for a cell's patch and dtype. Returns nothing unless the rule is
// `calibrated`, the only one with a noise ratio.
std::optional<Tolerance> recorded_tolerance(const RunRecord& record, const std::string& case_name,
                                            const Cell& cell);

// For the terminal.
std::string to_text(const Changes& changes, const Style& style);

}  // namespace lockstep
