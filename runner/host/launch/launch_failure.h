#pragma once

#include <string>
#include <vector>

#include "launch/launch.h"

namespace lockstep {

// Why a launch must end before its job is done, and what follows from that.
struct LaunchFailure {
  std::string cause;
  // A verdict for each run that is to blame.
  std::vector<event::Ended> culprits;
  // The runs that were in flight, if it is not known which is to blame.
  std::vector<std::string> suspects;
  // Whether no launch in any lane would do better.
  bool stops_the_run = false;
};

// `tried_suspects` says that the launch ran earlier suspects, one at a time.
LaunchFailure hold_inquest(const Launch& launch, const RunPaths& paths, bool tried_suspects);

}  // namespace lockstep
