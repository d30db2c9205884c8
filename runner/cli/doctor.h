#pragma once

#include "cli/subcommand.h"

namespace lockstep {

Subcommand doctor_subcommand();

}  // namespace lockstep
