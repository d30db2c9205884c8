#pragma once

#include "cli/subcommand.h"

namespace lockstep {

Subcommand gate_subcommand();

}  // namespace lockstep
