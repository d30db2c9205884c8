#pragma once

#include <span>

namespace lockstep {

// Returns the median of one or more finite, non-negative values. Overwrites `values`.
double median_of(std::span<double> values);

}  // namespace lockstep
