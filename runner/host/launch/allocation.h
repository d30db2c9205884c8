#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/process.h"

// What the variables of a Slurm job say about its allocation. These are pure functions.
namespace lockstep {

struct SlurmNode {
  std::string name;
  int ranks = 0;

  bool operator==(const SlurmNode&) const = default;
};

// A part of the ranks that has one launch at a time.
struct Lane {
  // Where it begins among all the ranks.
  int first_rank = 0;
  int ranks = 1;
  // Empty where the launcher is left to choose.
  std::vector<SlurmNode> nodes;
  // Whether a launch must start all these ranks, even if it has no work for some.
  bool is_indivisible = false;

  bool operator==(const Lane&) const = default;
};

// The tasks of the job that we are in, if it asked for a number.
std::optional<int> allocated_ranks(const Environment& environment);
// 0 outside a job.
int allocated_gpus(const Environment& environment);

// "n[08-10],gpu1" is n08, n09, n10 and gpu1. Empty if the list is malformed.
std::vector<std::string> expand_hosts(std::string_view list);

// Cuts the allocation's first `ranks` ranks into as many lanes as can each hold `widest`. A lane has whole
// nodes, so that its launch has their GPUs and memory to itself however the site accounts for them.
std::vector<Lane> lanes_of(int ranks, int widest, const Environment& environment);

// "n1,n2"
std::string names_of(const std::vector<SlurmNode>& nodes);
// The leading nodes that hold `ranks` ranks.
std::vector<SlurmNode> first_nodes(std::vector<SlurmNode> nodes, int ranks);

}  // namespace lockstep
