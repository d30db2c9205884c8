#include "compare/tolerance.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

// The defaults of torch.testing.assert_close.
double default_rtol(DType dtype) {
  if (dtype == DType::bfloat16) return 1.6e-2;
  return dtype == DType::float16 ? 1e-3 : 1.3e-6;
}
constexpr double kDefaultAtol = 1e-5;

constexpr double kHalfFactor = 3;
// With at least this many elements, the errors of two equally noisy tensors stay within a factor of 3.
constexpr double kStableElements = 64;
// A relative error beyond this is no longer rounding, even in half precision.
constexpr double kMaxHalfError = 0.1;

}  // namespace

double Tolerance::chance(int64_t elements) const {
  if (!allows_for_chance || elements == 0) return 1;
  return std::max(1.0, std::sqrt(kStableElements / static_cast<double>(elements)));
}

double Tolerance::limit(int64_t elements) const {
  return allows_for_chance ? std::max(factor, kHalfFactor * chance(elements)) : factor;
}

double Tolerance::magnification(double reference_error) const {
  // A model that amplifies the reference's rounding errors amplifies larger ones by the same factor. The cap
  // keeps the allowed error below kMaxHalfError.
  const double expected = std::min(reference_error * coarsening, kMaxHalfError / kHalfFactor);
  const double measured = std::max(epsilon, reference_error);
  return expected > measured ? expected / measured : 1;
}

Tolerance tolerance_for(const Check& check, DType combination, DType tap) {
  // A float32 tap in a bfloat16 model inherits bfloat16's noise, so the coarser type decides.
  const DType coarser = epsilon_of(tap) > epsilon_of(combination) ? tap : combination;
  const bool half = is_half(coarser);
  // A half-precision reference already shows the expected noise, so the floor only has to cover one more
  // rounding. A full epsilon is 4 times that noise, and would hide a half-precision accumulator.
  const bool reference_is_half = is_half(combination) && tap == combination;
  return {.rule = check.rule,
          .factor = check.factor.value_or(half ? kHalfFactor : 10),
          .epsilon = epsilon_of(coarser) / (reference_is_half ? 2 : 1),
          .inconclusive_above = half ? kMaxHalfError : 0.001,
          .rtol = check.rtol.value_or(default_rtol(coarser)),
          .atol = check.atol.value_or(kDefaultAtol),
          .allows_for_chance = !check.factor,
          // Half precision sums in float32. In float32 a long sum rounds several times, which no jitter shows
          // in a first layer.
          .jitter_epsilon = epsilon_of(coarser) * (half ? 0.5 : 2)};
}

Tolerance tolerance_for(const Check& check, DType reference, DType variant, DType tap) {
  const Tolerance unchanged = tolerance_for(check, reference, tap);
  const double finer = std::max(epsilon_of(reference), epsilon_of(tap));
  if (epsilon_of(variant) <= finer) return unchanged;
  Tolerance lowered = tolerance_for(check, variant, tap);
  lowered.inconclusive_above = unchanged.inconclusive_above;
  lowered.jitter_epsilon = lowered.epsilon;
  lowered.coarsening = epsilon_of(variant) / finer;
  return lowered;
}

}  // namespace lockstep
