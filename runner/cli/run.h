#pragma once

#include "cli/subcommand.h"

namespace lockstep {

Subcommand run_subcommand();

}  // namespace lockstep
