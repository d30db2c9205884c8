#include "gradients/update_noise.h"

#include <algorithm>
#include <cmath>

#include "compare/array_math.h"
#include "compare/real_view.h"

namespace lockstep {

Array uncertain_elements(const Array& reference, std::vector<Array> noisy,
                         const std::optional<Array>& variant, double epsilon) {
  constexpr double kDeviations = 4;
  // In half precision only the sign matters. In float32 the `eps` in Adam's denominator does too.
  const double largest_share = epsilon > epsilon_of(DType::float32) ? 0.25 : 1e-4;
  if (variant) noisy.push_back(*variant);
  std::vector<RealView> others(noisy.begin(), noisy.end());
  RealView expected(reference);
  const int64_t reals = reals_per_element(reference);
  const int64_t width = reals * (reference.shape().empty() ? 1 : reference.shape().back());
  const Array marks = Array::zeros(DType::uint8, reference.shape());
  const std::span<uint8_t> flags = marks.as<uint8_t>();
  std::vector<double> errors(width);
  for (int64_t start = 0; start < reference.size() * reals; start += width) {
    double squares = 0;
    for (int64_t i = 0; i < width; ++i) {
      const double value = expected.at(start + i);
      errors[i] = epsilon * std::fabs(value);
      for (RealView& other : others) errors[i] = std::max(errors[i], std::fabs(other.at(start + i) - value));
      squares += errors[i] * errors[i];
    }
    // The error of a gradient that was not seen is about that of the others in its row.
    const double unseen = variant ? 0 : kDeviations * std::sqrt(squares / static_cast<double>(width));
    for (int64_t i = 0; i < width; ++i) {
      if (errors[i] > 0 && std::max(errors[i], unseen) > largest_share * std::fabs(expected.at(start + i)))
        flags[(start + i) / reals] = 1;
    }
  }
  return marks;
}

void unmark_impossible_steps(const Array& update, double largest, Array& marks) {
  constexpr double kMargin = 2;
  RealView steps(update);
  const int64_t reals = reals_per_element(update);
  const std::span<uint8_t> flags = marks.as<uint8_t>();
  for (int64_t i = 0; i < std::ssize(flags) * reals; ++i) {
    if (flags[i / reals] != 0 && !(std::fabs(steps.at(i)) <= kMargin * largest)) flags[i / reals] = 0;
  }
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
