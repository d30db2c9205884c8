#pragma once

// Judges the approximate patches of `lockstep gate` by an ordinary run, so that the two commands agree.

#include <optional>
#include <vector>

#include "cli/benchmark_options.h"
#include "os/stop_request.h"
#include "perf/gate_settings.h"

namespace lockstep {

// Returns one entry for each setting, which is empty if its patch is exact.
std::vector<std::optional<BudgetCheck>> check_budgets(const std::vector<GateSetting>& settings,
                                                      const BenchmarkOptions& options,
                                                      const StopRequest& stop);

}  // namespace lockstep
