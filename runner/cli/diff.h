#pragma once

#include "cli/subcommand.h"

namespace lockstep {

Subcommand diff_subcommand();

}  // namespace lockstep
