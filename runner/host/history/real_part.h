#pragma once

#include <cstdint>

#include "compare/holding.h"

namespace lockstep {

// The positions of one sample's stored tap that are not padding, by what the two sides of a diff know. Each
// holding may be null. It is all of them if neither knows, or if they disagree: a position that is real on
// one side must be compared.
Region real_region(const Holding* a, const Holding* b, int64_t sample, const Shape& shape);

Array part_in(const Region& region, Array whole);

}  // namespace lockstep
