#pragma once

#include <string>
#include <vector>

#include "compare/stored_taps.h"
#include "inputs/subject.h"

namespace lockstep {

// The parameters, on all ranks, that stand for one of the reference's.
struct ParameterGroup {
  struct Member {
    int rank = 0;
    // Its index in that rank's list.
    size_t index = 0;
    ListedParameter listed;
    // 1 and up for the further copies that one rank has of a parameter that is tied in the reference.
    int copy = 0;
    // True if the reference has no parameter of its name. It may have been fused from this one and others.
    bool is_fused = false;
    // Filled in on the rank that compares.
    ParameterValues values;
  };

  // The name of its taps, without "grad:".
  std::string name;
  // By copy, and then by rank. Empty if the variant lacks the parameter.
  std::vector<Member> members;
};

// Lists the groups that have a gradient or an update on either side, from each rank's parameters. They are in
// about the order of the backward, with a weight before its bias. Those that only the variant has come last.
std::vector<ParameterGroup> group_parameters(const std::vector<std::vector<ListedParameter>>& by_rank,
                                             const BackwardNotes& reference);

}  // namespace lockstep
