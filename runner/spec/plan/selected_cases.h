#pragma once

#include <vector>

#include "plan/plan.h"

namespace lockstep {

// Returns the cases that have a combination in the plan, in the order of Plan::cases.
inline std::vector<const Case*> selected_cases(const Plan& plan) {
  std::vector<bool> selected(plan.cases.size());
  for (const Combination& combination : plan.combinations) selected[combination.case_index] = true;
  std::vector<const Case*> cases;
  for (size_t index = 0; index < selected.size(); ++index) {
    if (selected[index]) cases.push_back(&plan.cases[index]);
  }
  return cases;
}

}  // namespace lockstep
