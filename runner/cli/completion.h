#pragma once

#include "cli/subcommand.h"

namespace lockstep {

Subcommand completion_subcommand();

}  // namespace lockstep
