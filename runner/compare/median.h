#pragma once

#include <vector>

namespace lockstep {

// Of finite values that are not negative, at least one. It leaves other values in their place.
double median_of(std::vector<double>& values);

}  // namespace lockstep
