#pragma once

#include <memory>
#include <string>
#include <vector>

#include "launch/launch.h"
#include "launch/launcher.h"
#include "plan/plan.h"

namespace lockstep {

// A lane, and what goes on in it.
struct LaneState {
  Lane lane;
  std::unique_ptr<Launch> launch;
  // Of that launch: its runs, whether they are suspects, and why it was closed early.
  std::vector<size_t> runs;
  bool tries_suspects = false;
  std::string trouble;
  // Launches in a row that ended without a verdict.
  int fruitless = 0;
  bool is_given_up = false;
};

// One for each lane of this process's allocation.
std::vector<LaneState> berths_for(const Plan& plan, Launcher launcher, int ranks, bool needs_one_lane);

// Of those that could take a launch, the one with the best record. Null if there is none.
LaneState* free_berth(std::vector<LaneState>& berths);

}  // namespace lockstep
