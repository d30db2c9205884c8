#pragma once

#include "rank/execution.h"

namespace lockstep {

// This rank's part of a pass over the samples.
struct PassSummary {
  // By batch.
  std::vector<std::vector<uint64_t>> output_checksums;
  int64_t module_calls = 0;
};

// Collective. Completes the outcome of an approximate patch, whose outputs `pass` has judged: finds the
// modules that cause its error, the calls that it skips, whether it took effect, and whether it leaks state.
void complete_approximation(const Execution& execution, const RunNotes& notes, const PassSummary& pass,
                            Outcome& outcome);

}  // namespace lockstep
