#pragma once

#include <algorithm>
#include <vector>

#include "core/array.h"

namespace lockstep {

// Builds an array from `values`. It is one-dimensional unless `shape` is given.
inline Array array_of(const std::vector<double>& values, DType dtype = DType::float32,
                      const Shape& shape = {}) {
  const Array array(DType::float64, {std::ssize(values)});
  std::ranges::copy(values, array.as<double>().begin());
  return array.cast(dtype).reshaped(shape.empty() ? array.shape() : shape);
}

inline std::vector<double> numbers_in(const Array& array) {
  const Array wide = array.cast(DType::float64);
  return {wide.as<double>().begin(), wide.as<double>().end()};
}

}  // namespace lockstep
