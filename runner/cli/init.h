#pragma once

#include "cli/subcommand.h"

namespace lockstep {

Subcommand init_subcommand();

}  // namespace lockstep
