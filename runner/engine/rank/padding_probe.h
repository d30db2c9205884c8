#pragma once

#include <functional>
#include <memory>

#include "comm/run_group.h"
#include "compare/padding.h"
#include "inputs/subject.h"
#include "results/interventions.h"

namespace lockstep {

// Finds the padding in a Python model's taps, by running the reference once more for each length of a padded
// dim, with that dim trimmed. `reference` is the result of reference_case(), if the reference has its own
// model. Collective; only rank 0 gets the result.
PaddingFinder probe_padding(const Case& test_case, const Case& reference, const Cell& cell, RunGroup& group,
                            const Interventions& interventions,
                            const std::function<std::unique_ptr<Subject>()>& load);

}  // namespace lockstep
