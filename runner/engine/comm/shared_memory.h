// Finds the shared-memory files of Open MPI, so that they can be removed after a crash.
#pragma once

#include <set>
#include <string>

namespace lockstep {

// The files that this process has mapped. The launcher removes them, unless it is killed or signalled twice.
std::set<std::string> mapped_segments();

}  // namespace lockstep
