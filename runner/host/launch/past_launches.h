#pragma once

#include <map>

#include "results/journal.h"
#include "results/run_outcomes.h"
#include "results/run_paths.h"

namespace lockstep {

// The combined result of all launches in a run folder so far.
struct LaunchHistory {
  explicit LaunchHistory(const Plan& plan) : outcomes(plan) {}

  RunOutcomes outcomes;
  int launches = 0;
  // The latest event::Joined of each rank.
  std::map<int, event::Joined> ranks;
};

// Reads all journals in a run folder. A run whose activation file is missing becomes pending again.
LaunchHistory read_past_launches(const Plan& plan, const RunPaths& paths);

}  // namespace lockstep
