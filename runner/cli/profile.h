#pragma once

#include "cli/subcommand.h"

namespace lockstep {

Subcommand profile_subcommand();

}  // namespace lockstep
