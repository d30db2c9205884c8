#pragma once

#include <set>
#include <string>

namespace lockstep {

// The files of Open MPI's shared memory in this process. A launcher removes them, unless it is killed or
// signalled twice.
std::set<std::string> mapped_segments();

}  // namespace lockstep
