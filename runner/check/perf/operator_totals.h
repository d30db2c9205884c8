// Sums the timelines of one forward into totals by operator, module and collective.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "perf/flops.h"
#include "perf/timeline.h"

namespace lockstep {

// Calls and FLOPs are sums over the ranks. Times are means.
struct OperatorTotals {
  struct Row {
    std::string name;
    // The cost of one call. Set only in `operators`.
    OperatorCost cost;
    int64_t calls = 0;
    double ms = 0;
  };

  // Each list is sorted by time, longest first. `operators` has those with FLOPs: one row per shape,
  // including the time of nested calls. `others` has the rest, with self time only.
  std::vector<Row> operators;
  std::vector<Row> others;
  std::vector<Row> collectives;
  // Ordered by each module's first operator. A module's FLOPs include its submodules'.
  std::vector<std::pair<std::string, int64_t>> flops_by_module;
  int64_t flops = 0;
  int64_t operator_calls = 0;
  int64_t kernel_launches = 0;
  // True if collectives were timed on the host, so that their time is known even without kernel records.
  bool has_host_collectives = false;
};

// On a GPU, an operator's time is the time of its kernels.
OperatorTotals operator_totals(const std::vector<Timeline>& ranks, bool on_gpu);

}  // namespace lockstep
