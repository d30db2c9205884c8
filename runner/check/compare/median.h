#pragma once

#include <span>

namespace lockstep {

// Of finite values that are not negative, at least one. It leaves other values in their place.
double median_of(std::span<double> values);

}  // namespace lockstep
