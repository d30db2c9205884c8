#pragma once

#include "rank/execution.h"

namespace lockstep {

// Collective. Runs and stores a reference, an oracle or a jitter run. `padding` is from probe_padding().
Executed run_reference(const Execution& execution, PaddingFinder padding);

}  // namespace lockstep
