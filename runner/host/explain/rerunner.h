#pragma once

// Runs derived cases for the explain steps, in temporary folders that are removed afterwards.

#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "explain/derived_case.h"
#include "explain/tap_grid.h"
#include "launch/supervisor.h"
#include "os/temp_folder.h"
#include "results/interventions.h"
#include "results/run_record.h"

namespace lockstep::explain {

// Thrown when a step cannot continue: a stop was requested, or a run that it needs did not finish.
class StepAborted : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The activation files of a finished rerun. They exist for as long as `folder` does.
struct RerunFiles {
  std::shared_ptr<TempFolder> folder;
  ComparedFiles files;
};

struct TracedRuns {
  std::unique_ptr<TempFolder> folder;
  std::vector<CombinationRecord> records;
};

// Launches ranks through the supervisor. rerun() and judge() throw StepAborted once `stop` is requested.
class Rerunner {
 public:
  // Without `ranks`, each launch uses as many ranks as its widest run needs.
  Rerunner(std::filesystem::path parent, SupervisorOptions supervision, std::optional<int> ranks,
           const StopRequest& stop)
      : parent_(std::move(parent)), supervision_(std::move(supervision)), ranks_(ranks), stop_(stop) {}

  // Throws InputError if the case is invalid or does not fit its model.
  Case load(const DerivedCase& derived, const std::string& name = kCaseName);
  // Runs one case and stores all tensors. `replay` applies to the variant, not to its reference. Throws
  // StepAborted unless the variant finishes.
  RerunFiles rerun(DerivedCase derived, Interventions probes,
                   const std::optional<Interventions::Replay>& replay = {});
  // Runs many cases in few launches and stores no tensors. An invalid case gets the status `skipped`.
  std::vector<CombinationRecord> records_of(const std::vector<DerivedCase>& derived_cases);
  // Runs a few cases in one launch, with Interventions::trace. They are named as by trial_name().
  TracedRuns trace(const std::vector<DerivedCase>& derived_cases, const Json& request);
  static std::string trial_name(size_t index) { return "trial-" + std::to_string(index); }
  const StopRequest& stop_request() const { return stop_; }
  std::vector<Verdict> judge(const std::vector<DerivedCase>& derived_cases);

  int launches() const { return launches_; }
  int combinations() const { return combinations_; }

 private:
  static constexpr const char* kCaseName = "rerun";

  const std::filesystem::path& scratch();
  std::vector<CombinationRecord> run(std::vector<Case> cases, const TempFolder& folder,
                                     const Interventions& interventions);

  std::filesystem::path parent_;
  SupervisorOptions supervision_;
  std::optional<int> ranks_;
  const StopRequest& stop_;
  std::optional<TempFolder> scratch_;
  int launches_ = 0;
  int combinations_ = 0;
};

}  // namespace lockstep::explain
