#pragma once

// Lets `lockstep diff` skip the padding of a stored tap.

#include <cstdint>

#include "compare/holding.h"

namespace lockstep {

// Returns the positions of one sample's tap that are not padding. Either holding may be null. If both are, or
// if they disagree, it returns all positions, because one that is real on either side must be compared.
Region unpadded_region(const Holding* a, const Holding* b, int64_t sample, const Shape& shape);

Array take_region(const Region& region, Array whole);

}  // namespace lockstep
