#include "compare/array_math.h"

#include <algorithm>
#include <cstring>

#include "compare/measure.h"

namespace lockstep {

Array copy_of(const Array& values) {
  const Array copy(values.dtype(), values.shape());
  std::ranges::copy(values.bytes(), copy.bytes().begin());
  return copy;
}

Array as_doubles(const Array& values) {
  const DType wide = is_complex(values.dtype()) ? DType::complex128 : DType::float64;
  return values.dtype() == wide ? copy_of(values) : values.cast(wide);
}

Array multiplied(const Array& values, double factor) {
  if (factor == 1) return values;
  const Array wide = as_doubles(values);
  for (double& value : wide.as<double>()) value *= factor;
  return wide.cast(values.dtype());
}

Array with_zeros(const Array& values, const Array& zeroed) {
  const Array result = copy_of(values);
  const size_t size = size_of(values.dtype());
  const std::span<const uint8_t> flags = zeroed.as<const uint8_t>();
  std::byte* bytes = result.bytes().data();
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i] != 0) std::memset(bytes + (i * size), 0, size);
  }
  return result;
}

Array take_region(Array values, const Region& region) {
  for (int axis = 0; axis < std::ssize(region); ++axis) values = values.take(axis, region[axis]);
  return values;
}

bool is_all_zero(const Array& values) {
  if (values.size() == 0) return true;
  const Summary summary = summarise(values);
  return summary.not_finite == 0 && summary.mean_abs == 0;
}

}  // namespace lockstep
