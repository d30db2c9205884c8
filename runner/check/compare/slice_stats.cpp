#include "compare/slice_stats.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/element.h"

namespace lockstep {
namespace {

double upper_median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

std::vector<SliceStats> slice_stats(const Array& values, int axis) {
  const Shape& shape = values.shape();
  const int64_t inner =
      element_count({shape.begin() + axis + 1, shape.end()}) * (is_complex(values.dtype()) ? 2 : 1);
  constexpr double kLargest = std::numeric_limits<float>::max();
  std::vector<SliceStats> stats(shape.at(axis), {0, 0, kLargest, -kLargest});
  with_element_type(values.dtype(), [&]<typename T>() {
    const std::span<const T> all = values.as<const T>();
    for (size_t start = 0, row = 0; start < all.size(); start += inner, ++row) {
      auto& [sum, sum_abs, min, max] = stats[row % stats.size()];
      for (const T element : all.subspan(start, inner)) {
        const double value = static_cast<float>(element);
        if (!std::isfinite(value)) continue;
        sum += value;
        sum_abs += std::fabs(value);
        min = std::min(min, value);
        max = std::max(max, value);
      }
    }
  });
  return stats;
}

bool is_reordering(const Array& values, const Array& expected, DType combination) {
  if (values.shape() != expected.shape() || is_complex(values.dtype()) || is_complex(expected.dtype()))
    return true;
  const double epsilon = std::max(epsilon_of(combination), epsilon_of(values.dtype()));
  // The errors within a token are correlated, so their sum is several times that of independent ones.
  const double noise = epsilon > epsilon_of(DType::float32) ? 30 * epsilon : 500 * epsilon;
  const Array ours = values.cast(DType::float32);
  const Array theirs = expected.cast(DType::float32);
  std::array<double, 3> differences{};
  std::array<double, 3> squares{};
  for (int64_t i = 0; i < ours.size(); ++i) {
    const double a = ours.as<const float>()[i];
    const double b = theirs.as<const float>()[i];
    if (std::isfinite(a) != std::isfinite(b) && std::isnan(a)) return false;
    const auto moments = [](double x) {
      return std::isfinite(x) ? std::array{x, std::fabs(x), x * x} : std::array<double, 3>{};
    };
    for (size_t k = 0; k < differences.size(); ++k) {
      differences.at(k) += moments(a).at(k) - moments(b).at(k);
      squares.at(k) += moments(b).at(k) * moments(b).at(k);
    }
  }
  return std::ranges::equal(differences, squares, [&](double difference, double square) {
    return std::fabs(difference) <= noise * std::sqrt(square);
  });
}

SliceMetric::SliceMetric(const std::vector<SliceStats>& typical) {
  for (size_t k = 0; k < unit_.size() && !typical.empty(); ++k) {
    std::vector<double> values;
    values.reserve(typical.size());
    for (const SliceStats& slice : typical) values.push_back(slice.at(k));
    const double centre = upper_median(values);
    for (double& value : values) value = std::fabs(value - centre);
    // The second term keeps rounding from counting when a statistic is the same in every slice.
    unit_.at(k) = (1.5 * upper_median(values)) + (0.02 * std::fabs(centre)) + 1e-30;
  }
}

double SliceMetric::distance(const SliceStats& a, const SliceStats& b) const {
  double total = 0;
  for (size_t k = 0; k < unit_.size(); ++k) {
    const double difference = (a.at(k) - b.at(k)) / unit_.at(k);
    total += std::min(difference * difference, kUnrelated / static_cast<double>(unit_.size()));
  }
  return total;
}

}  // namespace lockstep
