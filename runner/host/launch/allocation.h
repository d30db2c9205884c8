#pragma once

// Pure functions that read a Slurm job's allocation from its environment variables, and split it into lanes.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/process.h"

namespace lockstep {

struct SlurmNode {
  std::string name;
  int ranks = 0;

  bool operator==(const SlurmNode&) const = default;
};

// A subset of the ranks that runs one launch at a time. Lanes run in parallel and fail independently.
struct Lane {
  // The number of its first rank in the whole allocation.
  int first_rank = 0;
  int ranks = 1;
  // Empty if the launcher chooses the nodes.
  std::vector<SlurmNode> nodes;
  // True if a launch must start all of these ranks, even those without work.
  bool is_indivisible = false;

  bool operator==(const Lane&) const = default;
};

// The current job's number of tasks, if it requested one.
std::optional<int> allocated_ranks(const Environment& environment);
// The current job's number of GPUs, or 0 outside a job.
int allocated_gpus(const Environment& environment);

// Expands "n[08-10],gpu1" to n08, n09, n10 and gpu1. Empty if the list is malformed.
std::vector<std::string> expand_hosts(std::string_view list);

// Splits the allocation's first `ranks` ranks into as many lanes of at least `widest` ranks as possible. A
// lane has whole nodes, so its launch gets all their GPUs and memory, whatever the cluster's accounting.
std::vector<Lane> lanes_of(int ranks, int widest, const Environment& environment);

// Returns "n1,n2".
std::string names_of(const std::vector<SlurmNode>& nodes);
// Returns the nodes that hold the first `ranks` ranks.
std::vector<SlurmNode> first_nodes(std::vector<SlurmNode> nodes, int ranks);

}  // namespace lockstep
