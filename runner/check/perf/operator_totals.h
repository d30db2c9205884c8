#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "perf/flops.h"
#include "perf/timeline.h"

namespace lockstep {

// What the ranks of one forward did. Calls and FLOPs are sums over the ranks, and times are means.
struct OperatorTally {
  struct Row {
    std::string name;
    // For one call. Its `kind` is empty where the row has no FLOPs.
    Arithmetic arithmetic;
    int64_t calls = 0;
    double ms = 0;
  };

  // Each with the longest time first. Operators that count have a row for each shape, and the time of
  // what they call; the others have only their own.
  std::vector<Row> operators;
  std::vector<Row> others;
  std::vector<Row> collectives;
  // In the order of their first operators. A module includes those in it.
  std::vector<std::pair<std::string, int64_t>> flops_by_module;
  int64_t flops = 0;
  int64_t operator_calls = 0;
  int64_t kernel_launches = 0;
  // Whether collectives were timed on the host, and so are known even where kernels are not.
  bool has_host_collectives = false;
};

// On a GPU an operator's time is that of its kernels.
OperatorTally tally_of(const std::vector<Timeline>& ranks, bool on_gpu);

}  // namespace lockstep
