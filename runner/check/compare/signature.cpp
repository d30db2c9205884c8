#include "compare/signature.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/element.h"

namespace lockstep {
namespace {

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

std::vector<Signature> signatures_of(const Array& values, int axis) {
  const Shape& shape = values.shape();
  const int64_t inner =
      element_count({shape.begin() + axis + 1, shape.end()}) * (is_complex(values.dtype()) ? 2 : 1);
  constexpr double kLargest = std::numeric_limits<float>::max();
  std::vector<Signature> signatures(shape.at(axis), {0, 0, kLargest, -kLargest});
  with_element_type(values.dtype(), [&]<typename T>() {
    const std::span<const T> all = values.as<const T>();
    for (size_t start = 0, row = 0; start < all.size(); start += inner, ++row) {
      auto& [sum, sum_abs, least, most] = signatures[row % signatures.size()];
      for (const T element : all.subspan(start, inner)) {
        const double value = static_cast<float>(element);
        if (!std::isfinite(value)) continue;
        sum += value;
        sum_abs += std::fabs(value);
        least = std::min(least, value);
        most = std::max(most, value);
      }
    }
  });
  return signatures;
}

SignatureScale::SignatureScale(const std::vector<Signature>& typical) {
  for (size_t k = 0; k < unit_.size() && !typical.empty(); ++k) {
    std::vector<double> figures;
    figures.reserve(typical.size());
    for (const Signature& signature : typical) figures.push_back(signature.at(k));
    const double centre = median_of(figures);
    for (double& figure : figures) figure = std::fabs(figure - centre);
    // A figure that is the same everywhere varies only by rounding, which must not count.
    unit_.at(k) = (1.5 * median_of(figures)) + (0.02 * std::fabs(centre)) + 1e-30;
  }
}

double SignatureScale::distance(const Signature& a, const Signature& b) const {
  double total = 0;
  for (size_t k = 0; k < unit_.size(); ++k) {
    const double apart = (a.at(k) - b.at(k)) / unit_.at(k);
    total += std::min(apart * apart, kUnrelated / static_cast<double>(unit_.size()));
  }
  return total;
}

}  // namespace lockstep
