#pragma once

#include "compare/pass.h"

namespace lockstep {

// Corrects the errors in `figures` for the two ways in which a norm hides wrong elements. `sampled` is as in
// PassSums.
//
// A norm is dominated by its largest elements, so an outlier channel or a mask constant hides every error
// beside it. If the reference has such elements, the tensor is measured again with them scaled down to the
// level of the rest. Elements are not simply weighted by their own size: a small element of an ordinary
// channel, such as the tail of a GELU, has the absolute error of its neighbours, and would raise false
// alarms.
//
// A long row dilutes a few wrong elements, such as the last columns of a vocabulary. So the noise ratio is
// raised to what the largest error of any element shows.
void add_scaled_errors(const Measured& tensor, std::vector<double> sampled, const Tolerance& tolerance,
                       Figures& figures);

}  // namespace lockstep
