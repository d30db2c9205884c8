#pragma once

// Applies the storage budget (launch/budget.h) to a run folder, for the supervisor. It gives each run a
// quota, and prunes each reference and oracle once their last variant has ended. If everything fits and every
// case keeps its tensors in the run folder, it does nothing and the ranks never wait for it.
//
// Constraints:
// - Ranks on other nodes share only files with the supervisor. Quotas are appended to a file, and a rank
//   waits for its run's quota before it starts the run.
// - That wait must not deadlock. When space may run out there is one lane, and quotas are granted in the
//   order of the job, so a run waits only for runs before it.
// - The supervisor may be killed at any moment, so usage is never saved. After --resume it is measured from
//   the files, and a pruned reference that is still needed is computed again.
//
// Rejected designs: quotas cannot go in the job file, because they depend on sizes measured during the
// launch. Ranks do not prune, because only the supervisor sees the outcomes of all launches.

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

// --max-bytes and --scratch. The path is empty if it was not given.
struct StorageLimits {
  std::optional<int64_t> max_bytes;
  std::filesystem::path scratch;
};

class QuotaManager {
 public:
  // Construct it before reading the journals, because it may remove an earlier attempt's scratch files.
  // Throws InputError if the plan cannot fit.
  QuotaManager(const Plan& plan, const RunPaths& paths, const StorageLimits& limits);

  // If true, there must be only one launch at a time.
  bool may_run_out() const { return budget_.may_run_out(); }
  bool is_pruning() const { return budget_.is_pruning(); }

  // Makes each pruned reference or oracle pending again if a pending variant needs it.
  void requeue_pruned(RunOutcomes& outcomes) const;
  // Queues the job's runs for quotas, and may reorder its slots. Call it before writing the job.
  void add_job(Job& job, const RunOutcomes& outcomes);
  // Accounts for ended runs, prunes, and grants quotas. Returns why the supervisor must stop, or "".
  std::string poll(const RunOutcomes& outcomes);
  // Moves all files out of the scratch folder. Call it after all ranks have exited. Returns as poll() does.
  std::string close(const RunOutcomes& outcomes);

 private:
  std::filesystem::path file_of(size_t run) const { return paths_.root / plan_.runs[run].file; }
  void record_end(size_t run);
  void record_ended_runs(const RunOutcomes& outcomes);
  void finalize(const Budget::Group& group, const RunOutcomes& outcomes);
  std::string grant_quotas(const RunOutcomes& outcomes);

  const Plan& plan_;
  const RunPaths& paths_;
  Scratch scratch_;
  Budget budget_;
  // False if every run keeps all its tensors in the run folder.
  bool uses_quotas_;
  std::vector<bool> is_recorded_;
  // For each group, the number of runs that have not ended.
  std::vector<size_t> open_runs_;
  // The launch and the run of each quota that is still to be granted.
  std::deque<std::pair<int, size_t>> queue_;
};

}  // namespace lockstep
