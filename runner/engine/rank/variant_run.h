#pragma once

#include "rank/execution.h"

namespace lockstep {

// Collective. Runs a variant and compares it with its reference. If a Python model differs, further passes
// look for a cause that is no fault: a near tie that flipped, or float32 rounding.
Executed run_variant(const Execution& execution);

}  // namespace lockstep
