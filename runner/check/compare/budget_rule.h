#pragma once

#include "cases/check.h"
#include "compare/rules.h"

namespace lockstep {

// Judges one sample of an output of an approximate patch. `figures` are those of the same two arrays, and the
// result has them with the cosine and the PSNR.
//
// The PSNR's peak is 255 for uint8, 1 for values within [0, 1], 2 for values within [-1, 1], and otherwise
// the reference's range. For labels, the relative error is the share that differs, and the cosine the rest.
Finding apply_budget(const Array& reference, const Array& variant, Figures figures,
                     const ErrorBudget& budget);

}  // namespace lockstep
