#include "explain/rerunner.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "cases/load.h"
#include "launch/make_job.h"
#include "launch/make_record.h"
#include "plan/check_case.h"

namespace lockstep::explain {
namespace {

// Each has a reference of its own on disk until its launch ends.
constexpr size_t kDraftsPerLaunch = 48;

}  // namespace

const std::filesystem::path& Rerunner::scratch() {
  try {
    return (scratch_ ? *scratch_ : scratch_.emplace(parent_, "scratch-")).path();
  } catch (const std::system_error& error) {
    throw Halted(fmt::format("{}; name another folder with --scratch", error.what()));
  }
}

Case Rerunner::load(const DerivedCase& draft, const std::string& name) {
  const std::filesystem::path file = scratch() / "derived.yaml";
  std::filesystem::remove(file);
  append_to_file(file, draft.text(name));
  Case loaded = load_case(file);
  check_case(loaded);
  return loaded;
}

Rerun Rerunner::rerun(DerivedCase draft, Interventions probes,
                      const std::optional<Interventions::Replay>& replay) {
  draft.set({"store"}, Json("all"));
  if (replay) probes.replays[combination_id(kCaseName, draft.cell())] = *replay;
  Rerun result{std::make_shared<TempFolder>(scratch(), "scratch-")};
  result.record = run({load(draft)}, *result.folder, probes).front();
  const Verdict& verdict = result.record.verdict;
  if (!verdict.measured) {
    throw Halted(fmt::format("the {} ended as {}: {}", replay ? "replay" : "rerun", name_of(verdict.status),
                             verdict.reason));
  }
  return result;
}

std::vector<Verdict> Rerunner::judge(const std::vector<DerivedCase>& drafts) {
  std::vector<Verdict> verdicts(drafts.size());
  for (size_t next = 0; next < drafts.size();) {
    std::vector<Case> cases;
    std::vector<size_t> places;
    for (; next < drafts.size() && cases.size() < kDraftsPerLaunch; ++next) {
      try {
        DerivedCase lean = drafts[next];
        lean.set({"store"}, Json("none"));
        cases.push_back(load(lean, fmt::format("trial-{}", next)));
        places.push_back(next);
      } catch (const InputError& error) {
        verdicts[next] = {Status::skipped, error.diagnostics().front().message};
      }
    }
    if (cases.empty()) break;
    const std::vector<CombinationRecord> records =
        run(std::move(cases), TempFolder(scratch(), "scratch-"), {});
    for (size_t i = 0; i < places.size(); ++i) verdicts[places[i]] = records.at(i).verdict;
  }
  return verdicts;
}

std::vector<CombinationRecord> Rerunner::run(std::vector<Case> cases, const TempFolder& folder,
                                             const Interventions& interventions) {
  if (how_.launcher == Launcher::outer)
    throw Halted("explain launches ranks several times, so start it once, without mpirun or srun");
  const Plan plan = make_plan(std::move(cases));
  Supervision how = how_;
  how.ranks = ranks_.value_or(widest_run(plan));
  const RunFolder run_folder(folder.path(), plan, {}, false);
  write_interventions(folder.path(), interventions);
  const Sweep sweep = supervise(plan, run_folder, how, stop_);
  launches_ += sweep.launches;
  if (!sweep.stopped.empty()) throw Halted(sweep.stopped);
  combinations_ += static_cast<int>(plan.combinations.size());
  return make_record(plan, sweep, how.launcher, [](const Combination&) { return std::string(); })
      .combinations;
}

}  // namespace lockstep::explain
