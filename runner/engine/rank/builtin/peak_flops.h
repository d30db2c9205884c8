#pragma once

#include <ATen/ATen.h>

#include "perf/profile_result.h"

namespace lockstep {

// The best rate of a square matmul on one device, with the numerics in force. Larger ones are tried until
// one takes long enough to keep the device busy.
Peak measure_peak(at::Device device, DType dtype);

}  // namespace lockstep
