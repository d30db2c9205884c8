// This file uses only operations that IEEE 754 rounds exactly, and the build disables fused multiply-add, so
// every compiler and C library gives the same bits.
#include "inputs/random.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <stdexcept>
#include <string>

#include "core/element.h"
#include "core/split_mix.h"

namespace lockstep {
namespace {

using split_mix::kStep;
using split_mix::mix;

constexpr uint64_t absorb(uint64_t key, uint64_t word) { return mix((key + kStep) ^ word); }

uint64_t key_of(int64_t seed, std::string_view name, int64_t sample) {
  uint64_t key = absorb(absorb(0, seed), sample);
  for (const char letter : name) key = absorb(key, static_cast<unsigned char>(letter));
  return key;
}

// Strictly between -1 and 1, and never 0.
double signed_unit(uint64_t bits) { return (static_cast<int32_t>(bits) + 0.5) * 0x1p-31; }

// std::log may differ in its last bit between C libraries. This version is accurate to 1e-11.
double portable_log(double x) {
  int exponent = 0;
  const double near_one = std::frexp(x, &exponent) * std::numbers::sqrt2;
  const double z = (near_one - 1) / (near_one + 1);
  double series = 0;
  for (int odd = 13; odd > 0; odd -= 2) series = (series * z * z) + (1.0 / odd);
  return (2 * z * series) + ((exponent - 0.5) * std::numbers::ln2);
}

// Marsaglia's polar method. A rejected point is redrawn from its own bits, so elements stay independent.
double standard_normal(uint64_t bits) {
  for (;; bits = absorb(bits, 0)) {
    const double x = signed_unit(bits);
    const double y = signed_unit(bits >> 32U);
    const double square = (x * x) + (y * y);
    if (square < 1) return x * std::sqrt(2 * std::fabs(portable_log(square)) / square);
  }
}

struct Interval {
  double low;
  double high;
};

constexpr Interval kShift{-0.35, 0.35};
constexpr Interval kScale{0.5, 1.5};

Interval interval_for_fan_in(double fan_in) {
  const double half_width = std::sqrt(3.0 / std::max(1.0, fan_in));
  return {-half_width, half_width};
}

Interval weight_interval(WeightRole role, std::string_view name, const Shape& shape) {
  if (role == WeightRole::running_mean) return kShift;
  if (role == WeightRole::running_variance) return kScale;
  // Either axis may be the input. Their geometric mean is close to both.
  if (role == WeightRole::stacked_matrices)
    return interval_for_fan_in(std::sqrt(static_cast<double>(shape.at(1) * shape.at(2))));
  if (shape.size() >= 2)
    return interval_for_fan_in(static_cast<double>(element_count({shape.begin() + 1, shape.end()})));
  return name == "bias" || name.ends_with(".bias") || name.ends_with("_bias") ? kShift : kScale;
}

// Converts in cache-sized blocks, so that a half-precision weight is never allocated in float32.
template <typename T>
T* append_elements(const RandomStream& stream, Interval interval, Range elements, T* next) {
  std::array<float, 1024> buffer;
  for (int64_t first = elements.begin; first < elements.end; first += std::ssize(buffer)) {
    const std::span values(buffer.data(), std::min<size_t>(buffer.size(), elements.end - first));
    stream.uniform(first, interval.low, interval.high, values);
    next = std::ranges::transform(values, next, [](float value) { return static_cast<T>(value); }).out;
  }
  return next;
}

}  // namespace

RandomStream::RandomStream(int64_t seed, std::string_view name, int64_t sample)
    : key_(key_of(seed, name, sample)) {}

uint64_t RandomStream::bits(uint64_t index) const { return mix(key_ + (index * kStep)); }

void RandomStream::uniform(int64_t first, double low, double high, std::span<float> values) const {
  const double centre = (low / 2) + (high / 2);
  const double half_width = (high / 2) - (low / 2);
  // Elements 2k and 2k + 1 are the halves of draw k. Drawing and scaling are separate loops so that the
  // second is vectorised.
  constexpr size_t kChunk = 512;
  std::array<uint32_t, kChunk + 2> halves;
  for (size_t done = 0; done < values.size(); done += kChunk) {
    const uint64_t start = first + done;
    const size_t count = std::min(kChunk, values.size() - done);
    for (size_t draw = 0; draw <= count / 2; ++draw) {
      const uint64_t word = bits((start / 2) + draw);
      std::memcpy(&halves[2 * draw], &word, sizeof(word));
    }
    for (size_t i = 0; i < count; ++i) {
      values[done + i] = static_cast<float>(centre + (half_width * signed_unit(halves[(start % 2) + i])));
    }
  }
}

void RandomStream::normal(int64_t first, double mean, double deviation, std::span<float> values) const {
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(mean + (deviation * standard_normal(bits(first + i))));
  }
}

void RandomStream::integers(int64_t first, int64_t low, int64_t high, std::span<int64_t> values) const {
  const uint64_t count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<int64_t>(static_cast<uint64_t>(low) + (bits(first + i) % count));
  }
}

Array random_weight(int64_t seed, std::string_view name, const Shape& shape, DType dtype,
                    const std::optional<Shard>& shard) {
  return random_weight_as(WeightRole::plain, seed, name, shape, dtype, shard);
}

Array random_weight_as(WeightRole role, int64_t seed, std::string_view name, const Shape& shape, DType dtype,
                       const std::optional<Shard>& shard) {
  if (!is_floating(dtype)) throw std::logic_error("random weights are floating: " + std::string(name));
  // The whole tensor is `outer` rows of `extent` positions of `inner` elements.
  int64_t outer = 1;
  int64_t extent = 1;
  int64_t inner = element_count(shape);
  std::vector<Range> held{{0, 1}};
  Shape part_shape = shape;
  if (shard) {
    extent = shape.at(shard->axis);
    held = shard->held;
    const auto outside = [&](Range range) {
      return range.begin < 0 || range.size() < 0 || range.end > extent;
    };
    if (std::ranges::any_of(held, outside))
      throw std::logic_error("a shard lies outside " + std::string(name));
    outer = element_count({shape.begin(), shape.begin() + shard->axis});
    inner = element_count({shape.begin() + shard->axis + 1, shape.end()});
    part_shape[shard->axis] = total_size(held);
  }

  const RandomStream stream(seed, name, RandomStream::kWeight);
  const Interval interval = weight_interval(role, name, shape);
  Array part(dtype, part_shape);
  with_element_type(dtype, [&]<typename T>() {
    if constexpr (!std::is_integral_v<T>) {
      T* next = part.as<T>().data();
      for (int64_t row = 0; row < outer; ++row) {
        for (const Range& range : held) {
          const Range elements = Range{range.begin * inner, range.end * inner}.shifted(row * extent * inner);
          next = append_elements(stream, interval, elements, next);
        }
      }
    }
  });
  return part;
}

}  // namespace lockstep
