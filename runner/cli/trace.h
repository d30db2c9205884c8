#pragma once

#include "cli/subcommand.h"

namespace lockstep {

Subcommand trace_subcommand();

}  // namespace lockstep
