#pragma once

#include "compare/figures.h"
#include "compare/tolerance.h"
#include "core/array.h"

namespace lockstep {

// A long row dilutes a few wrong elements, such as the last columns of a vocabulary. This raises the noise
// ratio to what the largest error of any element shows.
void add_element_error(const Array& reference, const Array& variant, const Array& oracle,
                       const Tolerance& tolerance, Figures& figures);

// A norm is dominated by its largest elements, so an outlier channel or a mask constant hides every error
// beside it. If the reference has such elements, this measures the tensor again with them scaled down to the
// level of the rest, and corrects the errors in `figures`. `oracle` may be null.
//
// Elements are not simply weighted by their own size: a small element of an ordinary channel, such as the
// tail of a GELU, has the absolute error of its neighbours, and would raise false alarms.
void add_scaled_error(const Array& reference, const Array& variant, const Array* oracle,
                      const Tolerance& tolerance, Figures& figures);

}  // namespace lockstep
