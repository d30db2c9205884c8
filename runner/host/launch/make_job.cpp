#include "launch/make_job.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "launch/schedule.h"
#include "plan/check_case.h"

namespace lockstep {
namespace {

// The timeout for loading a model. It allows for a busy network file system, and is at least the case's own.
double load_limit(const Case& test_case, const std::string& preset) {
  constexpr double kMinSeconds = 60;
  constexpr double kWeightsPerSecond = 5e6;
  // The size of a Python model is not known, and it may first have to be imported or downloaded.
  constexpr double kPythonSeconds = 1800;
  if (test_case.model.python || test_case.reference.model)
    return std::max(test_case.timeout_seconds, kPythonSeconds);
  double weights = 0;
  for (const auto& [name, weight] : blueprint_of(test_case, test_case.presets.at(preset)).weights) {
    weights += static_cast<double>(element_count(weight.shape));
  }
  return std::max(test_case.timeout_seconds, std::round(kMinSeconds + (weights / kWeightsPerSecond)));
}

}  // namespace

Job make_job(const Plan& plan, const std::vector<size_t>& runs, int ranks, bool is_serial) {
  std::vector<Assignment> assignments = is_serial ? std::vector<Assignment>() : schedule(plan, runs, ranks);
  for (size_t i = 0; is_serial && i < runs.size(); ++i) assignments.push_back({runs[i], 0});
  Job job{.work_stealing = !is_serial};
  std::map<std::pair<size_t, std::string>, double> load_limits;
  std::set<std::string> cases;
  for (const auto& [index, first_rank] : assignments) {
    const Run& run = plan.runs[index];
    // A one-rank case has no file: the ranks derive it from this one.
    const Case& test_case = plan.cases[run.case_index];
    const auto [limit, is_new] = load_limits.try_emplace({run.case_index, run.cell.preset});
    if (is_new) limit->second = load_limit(test_case, run.cell.preset);
    const int width = run.cell.layout.ranks();
    job.slots.push_back({run.id, first_rank, width, limit->second, test_case.timeout_seconds});
    job.ranks = std::max(job.ranks, first_rank + width);
    cases.insert(test_case.name);
  }
  job.cases.assign(cases.begin(), cases.end());
  return job;
}

int widest_run(const Plan& plan) {
  int widest = 1;
  for (const Run& run : plan.runs) widest = std::max(widest, run.cell.layout.ranks());
  return widest;
}

}  // namespace lockstep
