#pragma once

#include "cases/case.h"

namespace lockstep {

// Sets LibTorch's process-wide switches. Each run sets all of them, so none depends on the run before.
void apply_numerics(const Numerics& numerics);

}  // namespace lockstep
