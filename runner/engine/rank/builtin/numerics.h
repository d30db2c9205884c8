// Applies a case's `numerics` to LibTorch.
#pragma once

#include "cases/case.h"

namespace lockstep {

// The settings are process-wide. Every call sets all of them, so no run depends on the previous one.
// With `nan_fill`, at::empty and the like return NaN, or the largest integer.
void apply_numerics(const Numerics& numerics, bool nan_fill = false);

}  // namespace lockstep
