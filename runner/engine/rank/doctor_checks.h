#pragma once

#include <string>

#include "comm/world.h"

namespace lockstep {

// The ranks' half of `lockstep doctor`. Rank 0 prints each finding as it is made, so that a hang or a crash
// leaves the earlier ones. Collective over the world.
void examine(World& world, const std::string& device);

}  // namespace lockstep
