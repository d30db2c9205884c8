#include "gradients/update_noise.h"

#include <algorithm>
#include <cmath>

#include "compare/array_math.h"
#include "compare/real_view.h"

namespace lockstep {

Array elements_near_zero(const Array& reference, const std::optional<Array>& variant, double epsilon) {
  constexpr double kDeviations = 8;
  // Below this share of the typical gradient, the `eps` in Adam's denominator magnifies rounding.
  constexpr double kSmallShare = 1e-3;
  const Array wide = as_doubles(reference);
  const Array other = variant ? as_doubles(*variant) : wide;
  const std::span<const double> expected = wide.as<const double>();
  const std::span<const double> actual = other.as<const double>();
  double squares = 0;
  double errors = 0;
  double count = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    squares += expected[i] * expected[i];
    errors += (expected[i] - actual[i]) * (expected[i] - actual[i]);
    count += expected[i] != 0 || actual[i] != 0 ? 1 : 0;
  }
  const double size = std::sqrt(squares / count);
  const double limit =
      std::max(kSmallShare * size, kDeviations * std::max(std::sqrt(errors / count), epsilon * size));
  const Array marks = Array::zeros(DType::uint8, reference.shape());
  const std::span<uint8_t> flags = marks.as<uint8_t>();
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::fabs(expected[i]) < limit && (expected[i] != 0 || actual[i] != 0))
      flags[i / reals_per_element(reference)] = 1;
  }
  return marks;
}

Array without_rounding_flips(const Array& variant, const Array& reference, const Array& weight) {
  constexpr int64_t kMovedPerFlip = 8;
  const Array result = as_doubles(variant);
  const std::span<double> actual = result.as<double>();
  RealView expected(reference);
  RealView before(weight);
  const double epsilon = epsilon_of(weight.dtype());
  int64_t moved = 0;
  int64_t flips = 0;
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    const double change = expected.at(i);
    moved += change != 0 ? 1 : 0;
    const double spacing = epsilon * (std::fabs(before.at(i) + change) + std::fabs(change));
    if (actual[i] == change || !(std::fabs(actual[i] - change) <= spacing)) continue;
    actual[i] = change;
    ++flips;
  }
  return flips <= 2 + (moved / kMovedPerFlip) ? result.cast(variant.dtype()) : variant;
}

}  // namespace lockstep
