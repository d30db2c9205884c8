#pragma once

// Works out why a launch failed, and which runs caused it.

#include <optional>
#include <string>
#include <vector>

#include "launch/launch.h"

namespace lockstep {

// Describes the first death: "rank 1 on node7 was killed by signal 9 (SIGKILL)". Empty if no rank died.
std::string describe_death(const LaunchState& state);

// Returns a `crashed` outcome for the run whose rank died first. Other runs in flight are not blamed.
std::optional<event::Ended> crash_in(const LaunchState& state, const RunPaths& paths);

struct LaunchFailure {
  std::string cause;
  // An outcome for each run that crashed or timed out.
  std::vector<event::Ended> failed_runs;
  // The runs that were in flight, if it is unknown which of them caused the failure.
  std::vector<std::string> suspects;
  // True if no relaunch, in any lane, can succeed.
  bool is_fatal = false;
};

// `retries_suspects` is true if this launch was running the suspects of an earlier one, one at a time.
LaunchFailure find_launch_failure(const Launch& launch, const RunPaths& paths, bool retries_suspects);

}  // namespace lockstep
