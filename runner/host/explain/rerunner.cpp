#include "explain/rerunner.h"

#include <fmt/format.h>

#include <algorithm>
#include <system_error>

#include "cases/load.h"
#include "launch/make_job.h"
#include "launch/make_record.h"
#include "plan/check_case.h"

namespace lockstep::explain {
namespace {

// Limits disk use: each case keeps its own reference until the launch ends.
constexpr size_t kCasesPerLaunch = 48;

}  // namespace

const std::filesystem::path& Rerunner::scratch() {
  try {
    return (scratch_ ? *scratch_ : scratch_.emplace(parent_, "scratch-")).path();
  } catch (const std::system_error& error) {
    throw StepAborted(fmt::format("{}; name another folder with --scratch", error.what()));
  }
}

Case Rerunner::load(const DerivedCase& derived, const std::string& name) {
  const std::filesystem::path file = scratch() / "derived.yaml";
  std::filesystem::remove(file);
  append_to_file(file, derived.text(name));
  Case loaded = load_case(file);
  check_case(loaded);
  return loaded;
}

RerunFiles Rerunner::rerun(DerivedCase derived, Interventions probes,
                           const std::optional<Interventions::Replay>& replay) {
  derived.set({"store"}, Json("all"));
  if (replay) probes.replays[combination_id(kCaseName, derived.cell())] = *replay;
  auto folder = std::make_shared<TempFolder>(scratch(), "scratch-");
  const CombinationRecord record = run({load(derived)}, *folder, probes).front();
  const char* step = replay ? "replay" : "rerun";
  const Verdict& verdict = record.verdict;
  if (!verdict.measured)
    throw StepAborted(fmt::format("the {} ended as {}: {}", step, name_of(verdict.status), verdict.reason));
  const std::optional<ComparedFiles> files = find_compared_files(folder->path(), record, false);
  if (!files) throw StepAborted(fmt::format("the {} left no activation files", step));
  return {std::move(folder), *files};
}

std::vector<CombinationRecord> Rerunner::records_of(const std::vector<DerivedCase>& derived_cases) {
  std::vector<CombinationRecord> all(derived_cases.size());
  for (size_t next = 0; next < derived_cases.size();) {
    std::vector<Case> cases;
    std::vector<size_t> indices;
    for (; next < derived_cases.size() && cases.size() < kCasesPerLaunch; ++next) {
      try {
        DerivedCase unstored = derived_cases[next];
        unstored.set({"store"}, Json("none"));
        cases.push_back(load(unstored, trial_name(next)));
        indices.push_back(next);
      } catch (const InputError& error) {
        all[next].verdict = {Status::skipped, error.diagnostics().front().message};
      }
    }
    if (cases.empty()) break;
    const std::vector<CombinationRecord> records =
        run(std::move(cases), TempFolder(scratch(), "scratch-"), {});
    for (size_t i = 0; i < indices.size(); ++i) all[indices[i]] = records.at(i);
  }
  return all;
}

TracedRuns Rerunner::trace(const std::vector<DerivedCase>& derived_cases, const Json& request) {
  std::vector<Case> cases;
  for (DerivedCase unstored : derived_cases) {
    unstored.set({"store"}, Json("none"));
    cases.push_back(load(unstored, trial_name(cases.size())));
  }
  TracedRuns traced{std::make_unique<TempFolder>(scratch(), "scratch-")};
  traced.records = run(std::move(cases), *traced.folder, {.trace = request});
  return traced;
}

std::vector<Verdict> Rerunner::judge(const std::vector<DerivedCase>& derived_cases) {
  std::vector<Verdict> verdicts(derived_cases.size());
  std::ranges::transform(records_of(derived_cases), verdicts.begin(), &CombinationRecord::verdict);
  return verdicts;
}

std::vector<CombinationRecord> Rerunner::run(std::vector<Case> cases, const TempFolder& folder,
                                             const Interventions& interventions) {
  if (supervision_.launcher == Launcher::outer)
    throw StepAborted("explain launches ranks several times, so start it once, without mpirun or srun");
  const Plan plan = with_jitter_runs(make_plan(std::move(cases)));
  SupervisorOptions supervision = supervision_;
  supervision.ranks = ranks_.value_or(widest_run(plan));
  const RunFolder run_folder(folder.path(), plan, {}, false);
  write_interventions(folder.path(), interventions);
  const Sweep sweep = supervise(plan, run_folder, supervision, stop_);
  launches_ += sweep.launches;
  if (!sweep.stopped.empty()) throw StepAborted(sweep.stopped);
  combinations_ += static_cast<int>(plan.combinations.size());
  return make_record(plan, sweep, supervision.launcher).combinations;
}

}  // namespace lockstep::explain
