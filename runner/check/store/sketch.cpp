#include "store/sketch.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/element.h"
#include "core/split_mix.h"

namespace lockstep {
namespace {

constexpr size_t kSums = std::tuple_size_v<decltype(Sketch::sums)>;

template <typename T>
Sketch sketch_values(std::span<const T> values) {
  using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
  constexpr std::array kSigns{1.0, -1.0};
  // Each block is rotated by a random amount. Otherwise a change in one channel would always hit one sum.
  std::array<double, 2 * kSums> rotated{};
  std::array<double, kSums> squares{};
  for (size_t begin = 0; begin < values.size(); begin += kSums) {
    const uint64_t bits = split_mix::mix(((begin / kSums) + 1) * split_mix::kStep);
    double* sums = rotated.data() + ((bits >> kSums) % kSums);
    const size_t count = std::min(kSums, values.size() - begin);
    for (size_t i = 0; i < count; ++i) {
      const auto value = static_cast<double>(static_cast<Wide>(values[begin + i]));
      if (!std::isfinite(value)) continue;
      sums[i] += kSigns[(bits >> i) & 1U] * value;
      squares[i] += value * value;
    }
  }
  Sketch sketch;
  for (size_t i = 0; i < kSums; ++i) {
    sketch.sums[i] = rotated[i] + rotated[i + kSums];
    sketch.norm += squares[i];
  }
  sketch.norm = std::sqrt(sketch.norm);
  return sketch;
}

}  // namespace

Sketch sketch_of(const Array& values) {
  return with_element_type(values.dtype(), [&]<typename T>() { return sketch_values(values.as<const T>()); });
}

std::optional<double> estimated_change(const Sketch& before, const Sketch& now) {
  double squares = 0;
  for (size_t i = 0; i < kSums; ++i) squares += std::pow(now.sums[i] - before.sums[i], 2);
  const double change = std::sqrt(squares) / before.norm;
  return std::isfinite(change) && change > 0 ? std::optional(change) : std::nullopt;
}

}  // namespace lockstep
