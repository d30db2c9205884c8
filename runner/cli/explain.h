#pragma once

#include "cli/subcommand.h"

namespace lockstep {

Subcommand explain_subcommand();

}  // namespace lockstep
