#pragma once

#include <string>

#include "comm/world.h"

namespace lockstep {

// The ranks' side of `lockstep doctor`. Rank 0 prints each event at once, so that earlier checks are still
// reported after a hang or a crash. All ranks must call it.
void run_doctor_checks(World& world, const std::string& device);

}  // namespace lockstep
