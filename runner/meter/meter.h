#pragma once

#include "comm/world.h"
#include "profile/request.h"

namespace lockstep {

// The ranks' half of `lockstep gate` and `lockstep profile`. It leaves the result, or why there is none, in
// the folder. Collective over the world.
void serve_meter(World& world, const MeterPaths& paths);

}  // namespace lockstep
