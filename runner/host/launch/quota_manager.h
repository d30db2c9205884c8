#pragma once

#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "launch/budget.h"
#include "results/job.h"
#include "results/run_outcomes.h"
#include "results/scratch.h"

namespace lockstep {

struct StorageLimits {
  std::optional<int64_t> max_bytes;
  // Empty for none.
  std::filesystem::path scratch;
};

// Looks after a run's disk space for the supervisor: it hands out permits, and cuts each reference and
// oracle down when their last variant has ended. With room for everything, it has nothing to do.
class QuotaManager {
 public:
  // Comes before the journals are replayed, as it may remove an earlier attempt's scratch files.
  // Throws InputError if the plan cannot fit.
  QuotaManager(const Plan& plan, const RunPaths& paths, const StorageLimits& limits);

  // Whether runs may have to wait for room. They must then be in one launch at a time.
  bool is_tight() const { return budget_.is_tight(); }
  bool is_lean() const { return budget_.is_lean(); }

  // Makes a reference or an oracle pending again if a pending variant needs it and it has been cut down.
  void reopen(RunOutcomes& ledger) const;
  // Before a job is written. It may reorder the slots.
  void admit(Job& job, const RunOutcomes& ledger);
  // Called many times a second. Returns why the run must stop, or "".
  std::string tend(const RunOutcomes& ledger);
  // Once no rank is left: nothing may stay behind in the scratch folder. Returns as tend() does.
  std::string close(const RunOutcomes& ledger);

 private:
  std::filesystem::path file_of(size_t run) const { return paths_.root / plan_.runs[run].file; }
  bool is_in_scratch(const Budget::Group& group) const;
  void settle(size_t run);
  void take_stock(const RunOutcomes& ledger);
  void release(const Budget::Group& group, const RunOutcomes& ledger);
  std::string hand_out(const RunOutcomes& ledger);

  const Plan& plan_;
  const RunPaths& paths_;
  Scratch scratch_;
  Budget budget_;
  // False if every run keeps all, in the run folder.
  bool gives_permits_;
  std::vector<bool> is_settled_;
  // For each group, the runs that have not ended.
  std::vector<size_t> open_runs_;
  // The runs without a permit, with their launches.
  std::deque<std::pair<int, size_t>> queue_;
};

}  // namespace lockstep
