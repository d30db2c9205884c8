#pragma once

#include <vector>

#include "comm/run_group.h"
#include "inputs/subject.h"
#include "judge/judge.h"

namespace lockstep {

// Collective. After the backward of a batch, sends the ranks' parameters to `judge` on rank 0, with their
// gradients and updates. All ranks read the same few parameters at a time, so no rank holds more than those,
// whichever ranks have which. Returns true if a step has changed any.
bool compare_parameters(RunGroup& group, Subject& subject, const std::vector<ListedParameter>& own,
                        const BackwardNotes& reference, Range batch, Judge* judge);

}  // namespace lockstep
