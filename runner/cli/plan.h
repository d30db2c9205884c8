#pragma once

#include "cli/subcommand.h"

namespace lockstep {

Subcommand plan_subcommand();

}  // namespace lockstep
