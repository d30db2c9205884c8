#pragma once

#include <map>

#include "results/journal.h"
#include "results/run_outcomes.h"
#include "results/run_paths.h"

namespace lockstep {

// What a run folder's launches came to.
struct History {
  explicit History(const Plan& plan) : ledger(plan) {}

  RunOutcomes ledger;
  int launches = 0;
  // For each rank, the latest word of where it ran.
  std::map<int, event::Joined> ranks;
};

// Reads all journals of a run folder. A run whose file is gone counts as pending again.
History replay(const Plan& plan, const RunPaths& paths);

}  // namespace lockstep
