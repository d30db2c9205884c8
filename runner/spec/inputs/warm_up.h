#pragma once

#include "cases/case.h"

// The inputs of the warm-up request, which has the shapes of the first batch and other values.
namespace lockstep {

// A neighbouring seed suits an inputs function that accepts only small ones.
inline int64_t warm_up_seed(int64_t seed) { return seed + (seed % 2 == 0 ? 1 : -1); }

// Sample i of the request takes its lengths and listed values from sample i + shift, so that a stale mask
// shows too. The shift is 0 where that sample may not exist, or where its length would change a shape.
int64_t warm_up_shift(const Case& test_case);

// The most samples that the request has in any combination; 0 if none has one.
int64_t warm_up_samples(const Case& test_case);

}  // namespace lockstep
