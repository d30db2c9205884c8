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
  // Its share of the job's --gpus, which a step must then ask for. Otherwise 0.
  int gpus = 0;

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
// The names of the job's nodes if it asked for a total of GPUs, since no variable says how many each node
// has. Otherwise empty.
std::vector<std::string> nodes_with_uncounted_gpus(const Environment& environment);
// False if the job did not request this many tasks, in total and on each of `nodes`.
bool has_tasks_for(int ranks, const std::vector<SlurmNode>& nodes, const Environment& environment);

// Expands "n[08-10],gpu1" to n08, n09, n10 and gpu1. Empty if the list is malformed.
std::vector<std::string> expand_hosts(std::string_view list);

// Splits the allocation's first `ranks` ranks into as many lanes of at least `widest` ranks as possible. A
// lane has whole nodes, so its launch gets all their GPUs and memory, whatever the cluster's accounting.
// `counted_gpus` has a number for each of nodes_with_uncounted_gpus(), or is empty.
std::vector<Lane> lanes_of(int ranks, int widest, const Environment& environment,
                           const std::vector<int>& counted_gpus = {});

// Returns "n1,n2".
std::string names_of(const std::vector<SlurmNode>& nodes);
// Returns the nodes that hold the first `ranks` ranks.
std::vector<SlurmNode> first_nodes(std::vector<SlurmNode> nodes, int ranks);

}  // namespace lockstep
