#pragma once

#include <functional>
#include <memory>

#include "comm/run_group.h"
#include "compare/padding.h"
#include "inputs/subject.h"
#include "plan/plan.h"
#include "results/interventions.h"

namespace lockstep {

// Runs a reference once more for each padded dim, with that dim trimmed, if a Python model needs to know
// where its padding is. `reference` is the case as the reference sees it. Collective; the result is on rank
// 0.
PaddingFinder probe_padding(const Case& test_case, const Case& reference, const Cell& cell, RunGroup& group,
                            const Interventions& interventions,
                            const std::function<std::unique_ptr<Subject>()>& load);

}  // namespace lockstep
