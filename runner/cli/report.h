#pragma once

#include "cli/subcommand.h"

namespace lockstep {

Subcommand report_subcommand();

}  // namespace lockstep
