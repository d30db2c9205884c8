#include "rank/builtin/peak_flops.h"

#include <c10/core/InferenceMode.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "layers/tensors.h"
#include "rank/builtin/timing.h"

namespace lockstep {

Peak measure_peak(at::Device device, DType dtype) {
  constexpr int64_t kSmallest = 128;
  constexpr int64_t kLargest = 8192;
  constexpr double kLongEnoughSeconds = 0.01;
  constexpr int kTries = 3;
  // Queued back to back, so that a GPU does not wait for the host in between.
  const int in_a_row = device.is_cpu() ? 1 : 4;

  const c10::InferenceMode inference;
  Peak peak{.is_measured = true};
  double seconds = 0;
  for (int64_t size = kSmallest; size <= kLargest && seconds < kLongEnoughSeconds; size *= 2) {
    // Not zeros, which a GPU multiplies at a higher clock.
    const at::Tensor operand = at::randn({size, size}, at::device(device).dtype(scalar_type_of(dtype)));
    at::Tensor product = at::mm(operand, operand.t());
    const Work multiply = [&] {
      for (int i = 0; i < in_a_row; ++i) at::mm_out(product, operand, operand.t());
    };
    seconds = HUGE_VAL;
    for (int i = 0; i < kTries; ++i) seconds = std::min(seconds, seconds_of(multiply, device) / in_a_row);
    const double tflops = 2 * std::pow(static_cast<double>(size), 3) / seconds / 1e12;
    if (tflops <= peak.tflops) continue;
    peak.tflops = tflops;
    peak.detail = fmt::format("measured with a {0}×{0} {1} matmul", size, name_of(dtype));
  }
  return peak;
}

}  // namespace lockstep
