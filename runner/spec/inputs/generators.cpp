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
T adjacent_value(T value, bool above) {
  if constexpr (std::is_class_v<T>) {
    // In sign-magnitude form, adding 1 to the bits moves away from zero.
    if (static_cast<float>(value) == 0) value = T(above ? 0.0F : -0.0F);
    value.bits += std::signbit(static_cast<float>(value)) == above ? -1 : 1;
    return value;
  } else {
    return std::nextafter(value, above ? kInfinity : -kInfinity);
  }
}

// Clamps values so that they stay in [low, high) after rounding to T. For example, 0.999 is 1 in bfloat16.
template <typename T>
void clamp_for_rounding(std::span<float> values, double low, double high) {
  T lowest(static_cast<float>(low));
  T highest(static_cast<float>(high));
  if (static_cast<float>(lowest) < low) lowest = adjacent_value(lowest, true);
  if (static_cast<float>(highest) >= high) highest = adjacent_value(highest, false);
  // Nothing can be done if the range contains no value of type T.
  if (static_cast<float>(lowest) > static_cast<float>(highest)) return;
  for (float& value : values)
    value = std::clamp(value, static_cast<float>(lowest), static_cast<float>(highest));
}

void clamp_for_rounding(std::span<float> values, double low, double high, DType dtype) {
  if (dtype == DType::float16) {
    clamp_for_rounding<Float16>(values, low, high);
  } else if (dtype == DType::bfloat16) {
    clamp_for_rounding<BFloat16>(values, low, high);
  } else {
    clamp_for_rounding<float>(values, low, high);
  }
}

bool is_integer_or_bool(const Json& value) { return value.is_number_integer() || value.is_boolean(); }

template <typename T>
T number_of(const Json& value) {
  return value.is_boolean() ? static_cast<T>(value.get<bool>()) : value.get<T>();
}

// Generates values in a dtype that represents them exactly, or in float32 for random floats.
struct GeneratorVisitor {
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
    clamp_for_rounding(values.as<float>(), uniform.low, uniform.high, dtype);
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
      clamp_for_rounding(values.as<float>(), static_cast<double>(integers.low),
                         static_cast<double>(integers.high), dtype);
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
    const bool all_integers = std::ranges::all_of(written.flat, is_integer_or_bool);
    Array values(all_integers ? DType::int64 : DType::float64, shape);
    if (all_integers) {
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
    if (std::ranges::all_of(written->flat, is_integer_or_bool)) return DType::int64;
  }
  return std::nullopt;
}

Array generate(const Generator& source, const Shape& shape, DType dtype, const RandomStream& stream,
               int64_t sample) {
  return std::visit(GeneratorVisitor{shape, dtype, stream, sample}, source.source).cast(dtype);
}

}  // namespace lockstep
