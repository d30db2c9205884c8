#include "cli/gate_budget.h"

#include <fmt/format.h>

#include "explain/rerunner.h"

namespace lockstep {
namespace {

BudgetCheck budget_check_of(const CombinationRecord& record) {
  const Verdict& verdict = record.verdict;
  BudgetCheck check{verdict.status, verdict.reason, to_json(record.approximation), to_json(record.steps)};
  if (const auto& first = verdict.first_divergence) {
    check.reason = fmt::format("the candidate {} ({}: {})",
                               first->is_from_state ? "leaks state between requests" : "misses its budget",
                               first->label(), first->detail);
  }
  return check;
}

}  // namespace

std::vector<std::optional<BudgetCheck>> check_budgets(const std::vector<GateSetting>& settings,
                                                      const BenchmarkOptions& options,
                                                      const StopRequest& stop) {
  std::vector<explain::DerivedCase> cases;
  int ranks = 1;
  for (const GateSetting& setting : settings) {
    if (!setting.patch().approximate) continue;
    const ChosenCell& chosen = setting.chosen;
    // Leaked state would fake a speedup, so a case cannot turn this check off.
    cases.emplace_back(chosen.test_case, chosen.cell)
        .set({"patches", chosen.cell.patch, "check", "warm_up"}, Json(true));
    ranks = chosen.test_case.reference.layout.value.ranks();
  }
  std::vector<std::optional<BudgetCheck>> checks(settings.size());
  if (cases.empty()) return checks;

  const Launcher launcher = launcher_of(options);
  explain::Rerunner rerunner(shared_folder(launcher, ranks),
                             {.launcher = launcher, .rank_program = rank_program(), .device = options.device},
                             std::nullopt, stop);
  const std::vector<CombinationRecord> records = rerunner.records_of(cases);
  for (size_t i = 0, next = 0; i < settings.size(); ++i) {
    if (settings[i].patch().approximate) checks[i] = budget_check_of(records.at(next++));
  }
  return checks;
}

}  // namespace lockstep
