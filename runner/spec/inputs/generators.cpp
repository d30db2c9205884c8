#include "inputs/generators.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "core/half.h"

namespace lockstep {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <typename T>
T neighbour(T value, bool above) {
  if constexpr (std::is_class_v<T>) {
    // Sign and magnitude: the next value away from zero has the next bits.
    if (static_cast<float>(value) == 0) value = T(above ? 0.0F : -0.0F);
    value.bits += std::signbit(static_cast<float>(value)) == above ? -1 : 1;
    return value;
  } else {
    return std::nextafter(value, above ? kInfinity : -kInfinity);
  }
}

// Rounding can carry a value onto or past an end of its range: 0.999 is 1 in bfloat16.
template <typename T>
void keep_inside(std::span<float> values, double low, double high) {
  T least(static_cast<float>(low));
  T most(static_cast<float>(high));
  if (static_cast<float>(least) < low) least = neighbour(least, true);
  if (static_cast<float>(most) >= high) most = neighbour(most, false);
  // A range that holds no value of this type is left to rounding.
  if (static_cast<float>(least) > static_cast<float>(most)) return;
  for (float& value : values) value = std::clamp(value, static_cast<float>(least), static_cast<float>(most));
}

void keep_inside(std::span<float> values, double low, double high, DType dtype) {
  if (dtype == DType::float16) {
    keep_inside<Float16>(values, low, high);
  } else if (dtype == DType::bfloat16) {
    keep_inside<BFloat16>(values, low, high);
  } else {
    keep_inside<float>(values, low, high);
  }
}

bool is_whole(const Json& value) { return value.is_number_integer() || value.is_boolean(); }

template <typename T>
T number_of(const Json& value) {
  return value.is_boolean() ? static_cast<T>(value.get<bool>()) : value.get<T>();
}

// Makes the values in a type that holds them exactly, or for random ones in float32.
struct Maker {
  Shape shape;
  DType dtype;
  RandomStream stream;
  int64_t sample;

  Array operator()(const generator::Normal& normal) const {
    Array values(DType::float32, shape);
    stream.normal(0, normal.mean, normal.deviation, values.as<float>());
    return values;
  }

  Array operator()(const generator::Uniform& uniform) const {
    Array values(DType::float32, shape);
    stream.uniform(0, uniform.low, uniform.high, values.as<float>());
    keep_inside(values.as<float>(), uniform.low, uniform.high, dtype);
    return values;
  }

  Array operator()(const generator::Fill& fill) const {
    Array values(DType::float64, shape);
    std::ranges::fill(values.as<double>(), fill.value);
    return values;
  }

  Array operator()(const generator::Integers& integers) const {
    Array values(DType::int64, shape);
    stream.integers(0, integers.low, integers.high, values.as<int64_t>());
    if (is_half(dtype) || dtype == DType::float32) {
      values = values.cast(DType::float32);
      keep_inside(values.as<float>(), static_cast<double>(integers.low), static_cast<double>(integers.high),
                  dtype);
    }
    return values;
  }

  Array operator()(const generator::Mask& mask) const {
    Array values = Array::zeros(DType::boolean, shape);
    const std::span<bool> flags = values.as<bool>();
    for (size_t at = 0; at < flags.size();) {
      for (const Dim& dim : mask.dims) {
        std::ranges::fill(flags.subspan(at, dim.length(sample)), true);
        at += dim.size;
      }
    }
    return values;
  }

  Array operator()(const generator::Grid& grid) const {
    Array values(DType::int64, shape);
    const size_t axes = grid.extents.size();
    for (int64_t row = 0; row < element_count(grid.extents); ++row) {
      const std::span<int64_t> coordinate = values.as<int64_t>().subspan(row * axes, axes);
      int64_t rest = row;
      for (size_t axis = axes; axis-- > 0; rest /= grid.extents[axis])
        coordinate[axis] = rest % grid.extents[axis];
    }
    return values;
  }

  Array operator()(const generator::Values& written) const {
    const bool whole = std::ranges::all_of(written.flat, is_whole);
    Array values(whole ? DType::int64 : DType::float64, shape);
    if (whole) {
      std::ranges::transform(written.flat, values.as<int64_t>().begin(), number_of<int64_t>);
    } else {
      std::ranges::transform(written.flat, values.as<double>().begin(), number_of<double>);
    }
    return values;
  }

  Array operator()(const generator::File& /*file*/) const {
    throw std::logic_error("a file is read, not generated");
  }
};

}  // namespace

std::optional<DType> default_dtype(const Generator& source) {
  if (std::holds_alternative<generator::Mask>(source.source)) return DType::boolean;
  if (std::holds_alternative<generator::Integers>(source.source)) return DType::int64;
  if (std::holds_alternative<generator::Grid>(source.source)) return DType::int64;
  if (const auto* written = std::get_if<generator::Values>(&source.source)) {
    if (std::ranges::all_of(written->flat, &Json::is_boolean)) return DType::boolean;
    if (std::ranges::all_of(written->flat, is_whole)) return DType::int64;
  }
  return std::nullopt;
}

Array generate(const Generator& source, const Shape& shape, DType dtype, const RandomStream& stream,
               int64_t sample) {
  return std::visit(Maker{shape, dtype, stream, sample}, source.source).cast(dtype);
}

}  // namespace lockstep
