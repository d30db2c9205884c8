#pragma once

#include <memory>

#include "taps/recorder.h"

namespace lockstep {

// The recorder of a variant whose layers declare their placements, so that any rank can judge any tap. Each
// tap goes to one rank, and all measure at once. Rank 0 gets the figures, and only the taps that it stores.
// Collective.
std::unique_ptr<Recorder> make_distributed_recorder(const Recording& recording);

}  // namespace lockstep
