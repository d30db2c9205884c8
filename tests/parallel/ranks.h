// Helpers for tests that run on several MPI ranks.
#pragma once

#include <numeric>
#include <vector>

#include "comm/mesh.h"
#include "comm/world.h"

namespace lockstep {

// The tests run on exactly this many ranks, and every rank runs every test. Use EXPECT, not ASSERT: a
// rank that leaves a test early leaves the others waiting for it.
inline constexpr int kRanks = 4;

World& world();

// Splits the ranks into groups of `size`, which must divide kRanks, and returns this rank's group.
inline RunGroup& team_of(int size) { return world().team(world().rank() / size * size, size); }

inline Communicator& communicator_of(RunGroup& team) {
  std::vector<int> members(team.size());
  std::iota(members.begin(), members.end(), 0);
  return team.communicator(members);
}

inline Mesh mesh_of(const Layout& layout) {
  RunGroup& team = team_of(layout.ranks());
  return {layout, team.rank(),
          [&](const std::vector<int>& members) -> Communicator& { return team.communicator(members); }};
}

}  // namespace lockstep
