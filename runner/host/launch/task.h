#pragma once

// Starts ranks once and waits for their result. `gate`, `profile` and `doctor` work this way. `run` uses the
// supervisor instead, because it relaunches after a failure.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "launch/launcher.h"
#include "launch/outer_ranks.h"
#include "results/journal.h"

namespace lockstep {

struct Task {
  Launcher launcher = Launcher::mpirun;
  int ranks = 1;
  RankCommand command;
  // Where the ranks write their events. If empty, events are read from the launcher's output.
  std::vector<std::filesystem::path> journals;
  // In seconds, for each step. Starting the ranks counts as loading.
  double step_timeout = 0;
  double load_timeout = 0;
};

struct TaskOutcome {
  std::vector<Event> events;
  // Everything that the launcher and the ranks printed.
  std::string output;
  // Why the launch failed, or empty. It can also fail after it has delivered a result.
  std::string error;
  // The step that was last started.
  event::Step step{"starting the ranks", true};
  std::optional<Json> result;
  // The errors in the user's input, if the ranks rejected it.
  std::vector<Diagnostic> diagnostics;
};

// Returns when the launcher exits, a step times out, or a stop signal arrives. No rank is left running.
TaskOutcome run_task(const Task& task, OuterRanks& outer_ranks);

}  // namespace lockstep
