// Helpers for tests that run on several MPI ranks.
#pragma once

#include <numeric>
#include <vector>

#include "comm/mesh.h"
#include "comm/mpi_comm.h"
#include "comm/world.h"

namespace lockstep {

// The tests run on exactly this many ranks, and every rank runs every test. Use EXPECT, not ASSERT: a
// rank that leaves a test early leaves the others waiting for it.
inline constexpr int kRanks = 4;

World& world();

inline std::unique_ptr<MpiComm> duplicate_world(size_t largest_call = MpiComm::kLargestCall) {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  return std::make_unique<MpiComm>(copy, largest_call);
}

// Splits the ranks into groups of `size`, which must divide kRanks, and returns this rank's group.
inline RunGroup& run_group_of(int size) { return world().group(world().rank() / size * size, size); }

inline Communicator& communicator_of(RunGroup& group) {
  std::vector<int> members(group.size());
  std::iota(members.begin(), members.end(), 0);
  return group.communicator(members);
}

inline Mesh mesh_of(const Layout& layout) {
  RunGroup& group = run_group_of(layout.ranks());
  return {layout, group.rank(),
          [&](const std::vector<int>& members) -> Communicator& { return group.communicator(members); }};
}

}  // namespace lockstep
