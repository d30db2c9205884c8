#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "comm/world.h"
#include "compare/outcome.h"
#include "judge/stored_runs.h"
#include "plan/plan.h"
#include "rank/backends.h"
#include "rank/execution.h"
#include "results/interventions.h"
#include "results/job.h"
#include "results/storage_quota.h"

namespace lockstep {

// Runs models on this rank. There is one for each process, and it caches weights, Python processes and open
// reference files between runs.
class Executor {
 public:
  // Collective over the world. Throws InputError if there is no such device as the job's, or the plan needs
  // LibTorch and this build lacks it.
  Executor(World& world, const Plan& plan, const Job& job, std::filesystem::path run_folder);

  // Versions, the device and the back ends of this rank, for run.json.
  Json environment() const;

  // Every rank of `group` calls this. A variant's reference and oracle files must exist. `on_start` is
  // called before each attempt, and `on_loaded` once the model is built, and again before each further pass
  // of forwards. On an exception the caller must RunGroup::give_up(), unless it is PeerFailed. Only rank 0's
  // `quota` is used.
  Executed execute(const Plan& plan, const Run& run, const StorageQuota& quota, RunGroup& group,
                   const std::function<void()>& on_start, const std::function<void()>& on_loaded);

  // With --cache, an oracle is looked up by its reference's tensors. Returns the reference to wait for.
  std::optional<size_t> reference_for_cache(const Run& run) const;
  void drop_weights() { backends_.drop_weights(); }

  // Why this process cannot run further models, or "". After an illegal address or a failed assertion in a
  // kernel, every later CUDA call of the process fails.
  std::string device_problem() const;

 private:
  Executed attempt(const Plan& plan, const Run& run, const StorageQuota& quota, RunGroup& group,
                   const std::function<void()>& on_loaded, bool imports_parallelize);

  World& world_;
  std::filesystem::path run_folder_;
  Devices devices_;
  Backends backends_;
  StoredRuns stored_;
  Interventions interventions_;
  std::optional<ReferenceCache> cache_;
  // With --cache, by the id of an oracle or a jitter run.
  std::map<std::string, size_t> references_;
};

}  // namespace lockstep
