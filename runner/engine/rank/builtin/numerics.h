// Applies a case's `numerics` to LibTorch.
#pragma once

#include "cases/case.h"

namespace lockstep {

// The settings are process-wide. Every call sets all of them, so no run depends on the previous one.
void apply_numerics(const Numerics& numerics);

}  // namespace lockstep
