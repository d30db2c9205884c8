#pragma once

// The rules for a stress variation. The user did not choose its sizes and values, so a model that cannot take
// them has no fault. And a variation with scaled values looks only for overflow: it saturates softmaxes and
// gates, where one rounding error decides a whole row, so the noise of the reference does not predict the
// variant's.

#include <optional>
#include <vector>

#include "results/verdict.h"

namespace lockstep {

bool is_scaled_variation(const Case& test_case, const std::string& preset);

// Returns the verdict of a combination whose reference failed because of its variation or its NaN fill.
std::optional<Verdict> judge_stressed_reference(const Plan& plan, const Run& run,
                                                const std::vector<Outcome>& outcomes);

// Corrects the verdict of a combination whose run finished, before `expect` applies.
Verdict judge_under_stress(const Plan& plan, const Combination& combination,
                           const std::vector<Outcome>& outcomes, Verdict verdict);

}  // namespace lockstep
