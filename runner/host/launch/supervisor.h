#pragma once

// The supervisor runs a plan: it starts ranks, follows their journals, and relaunches them after a crash or a
// hang until every run has an outcome.
//
// Constraints:
// - Any run may crash, hang or exhaust memory, and one dead rank takes its whole MPI job down. The supervisor
//   is therefore a separate process that loads neither MPI nor LibTorch.
// - The supervisor itself may be killed at any moment. Outcomes are stored only in the journals, so --resume
//   rebuilds them by reading the same events that a live supervisor reads.
// - Only the run that caused a failure may be blamed: the one whose rank died first, or that passed its
//   timeout. Other interrupted runs are run again. If the journals show no cause, the runs in flight become
//   suspects and are retried one at a time.
// - A bad node must not stop the others. The allocation is split into lanes with one launch each, and a lane
//   is disabled after a fatal error or three launches in a row without progress.
// - Under an outer mpirun or srun there is one launch only, and a failure ends the command.
//
// Rejected designs: one launch for each run would isolate failures, but starting MPI and LibTorch takes
// longer than most runs. A coordinator on rank 0 would die with the job that it must report on. Sockets to
// the ranks would need open ports between nodes, and --resume would still need the files.

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "launch/launcher.h"
#include "launch/quota_manager.h"
#include "os/stop_request.h"
#include "results/journal.h"
#include "results/run_folder.h"

namespace lockstep {

struct SupervisorOptions {
  Launcher launcher = Launcher::mpirun;
  std::filesystem::path rank_program;
  int ranks = 1;
  std::string device = "auto";
  StorageLimits storage;
  CacheOptions cache;
  // Called after each launch has started.
  std::function<void()> on_launch = [] {};
  // Called many times a second, with the number of finished combinations.
  std::function<void(size_t)> on_progress = [](size_t) {};
  // Called with a message that the user should see at once, such as a crash.
  std::function<void(const std::string&)> on_notice = [](const std::string&) {};
};

// The result of running a plan.
struct Sweep {
  // Indexed like Plan::runs.
  std::vector<Outcome> outcomes;
  // Why some runs were not run, or empty.
  std::string stopped;
  int launches = 0;
  std::map<int, event::Joined> ranks;
};

// Runs every run that has no outcome in the folder's journals yet. Discards the folder and throws InputError
// if the plan does not fit on disk, or if the first launch rejects the command, as for a missing device.
Sweep supervise(const Plan& plan, const RunFolder& folder, const SupervisorOptions& options,
                const StopRequest& stop);

}  // namespace lockstep
