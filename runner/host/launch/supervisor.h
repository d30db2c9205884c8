#pragma once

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

struct Supervision {
  Launcher launcher = Launcher::mpirun;
  std::filesystem::path rank_program;
  int ranks = 1;
  std::string device = "auto";
  StorageLimits storage;
  // Called once ranks have been started.
  std::function<void()> on_launch = [] {};
  // Called many times a second, with the number of combinations that are done.
  std::function<void(size_t)> on_progress = [](size_t) {};
  // Something that the user should hear of at once, such as a crash.
  std::function<void(const std::string&)> on_notice = [](const std::string&) {};
};

struct Sweep {
  // One for each of Plan::runs.
  std::vector<Outcome> outcomes;
  // Why some were left undone, or "".
  std::string stopped;
  int launches = 0;
  std::map<int, event::Joined> ranks;
};

// Runs whatever the folder's journals do not have yet, and relaunches after a crash or a hang.
// Discards the folder and throws InputError if the plan cannot fit, or if the ranks refuse to begin, as for a
// device that is not there.
Sweep supervise(const Plan& plan, const RunFolder& folder, const Supervision& how, const StopRequest& stop);

}  // namespace lockstep
