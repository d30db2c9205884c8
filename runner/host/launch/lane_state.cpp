#include "launch/lane_state.h"

#include <algorithm>

namespace lockstep {

std::vector<LaneState> berths_for(const Plan& plan, Launcher launcher, int ranks, bool needs_one_lane) {
  int widest = needs_one_lane ? ranks : 1;
  for (const Run& run : plan.runs) {
    if (run.cell.layout.ranks() <= ranks) widest = std::max(widest, run.cell.layout.ranks());
  }
  const std::vector<Lane> lanes = launcher == Launcher::outer
                                      ? std::vector<Lane>{{.ranks = ranks, .is_indivisible = true}}
                                      : lanes_of(ranks, widest, current_environment());
  std::vector<LaneState> berths;
  berths.reserve(lanes.size());
  for (const Lane& lane : lanes) berths.push_back({lane});
  return berths;
}

LaneState* free_berth(std::vector<LaneState>& berths) {
  LaneState* best = nullptr;
  for (LaneState& berth : berths) {
    if (berth.launch || berth.is_given_up) continue;
    if (best == nullptr || berth.fruitless < best->fruitless) best = &berth;
  }
  return best;
}

}  // namespace lockstep
