#pragma once

#include "rank/execution.h"

// Finds state that one request to a Python model leaves for the next. Both functions are collective, and only
// rank 0 has the divergence. `notes` are the reference's.
namespace lockstep {

// Runs the batch that diverged in a fresh process. If it agrees there, marks `first` and returns true.
bool find_leaked_state(const Execution& execution, const RunNotes& notes, std::optional<Divergence>& first);

// For an approximate patch, whose budget could hide a leak: its first batch must give the same after the
// warm-up request as alone. `alone` has this rank's checksums of those outputs.
std::optional<Divergence> differs_after_request(const Execution& execution, const RunNotes& notes,
                                                const std::vector<uint64_t>& alone);

}  // namespace lockstep
