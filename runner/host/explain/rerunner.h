#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "explain/derived_case.h"
#include "launch/supervisor.h"
#include "os/temp_folder.h"
#include "results/interventions.h"
#include "results/run_record.h"

namespace lockstep::explain {

// A step cannot go on: it was stopped, or a run that it needs did not finish.
class Halted : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One derived case after its run, with all of its tensors.
struct Rerun {
  std::shared_ptr<TempFolder> folder;
  CombinationRecord record;
};

// Runs derived cases through the supervisor, in folders that it removes. Running throws Halted once `stop`
// asks for it.
class Rerunner {
 public:
  // Without a number of ranks, `how` takes as many as the widest run needs.
  Rerunner(std::filesystem::path parent, Supervision how, std::optional<int> ranks, const StopRequest& stop)
      : parent_(std::move(parent)), how_(std::move(how)), ranks_(ranks), stop_(stop) {}

  // Throws InputError if the draft is no case, or does not suit its model.
  Case load(const DerivedCase& draft, const std::string& name = kCaseName);
  // `replay` is for the draft's own run. Throws Halted unless that run finishes.
  Rerun rerun(DerivedCase draft, Interventions probes,
              const std::optional<Interventions::Replay>& replay = {});
  // Many in few launches. A draft that is no case gets the status `skipped`.
  std::vector<Verdict> judge(const std::vector<DerivedCase>& drafts);

  int launches() const { return launches_; }
  int combinations() const { return combinations_; }

 private:
  static constexpr const char* kCaseName = "rerun";

  const std::filesystem::path& scratch();
  std::vector<CombinationRecord> run(std::vector<Case> cases, const TempFolder& folder,
                                     const Interventions& interventions);

  std::filesystem::path parent_;
  Supervision how_;
  std::optional<int> ranks_;
  const StopRequest& stop_;
  std::optional<TempFolder> scratch_;
  int launches_ = 0;
  int combinations_ = 0;
};

}  // namespace lockstep::explain
