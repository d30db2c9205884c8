#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "core/half.h"

namespace lockstep {

// Calls `visit<T>()`, where T is the C++ element type of `dtype`. For a complex dtype, T is the component
// type.
template <typename Visit>
decltype(auto) with_element_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::boolean:
      return visit.template operator()<bool>();
    case DType::uint8:
      return visit.template operator()<uint8_t>();
    case DType::int8:
      return visit.template operator()<int8_t>();
    case DType::int16:
      return visit.template operator()<int16_t>();
    case DType::int32:
      return visit.template operator()<int32_t>();
    case DType::int64:
      return visit.template operator()<int64_t>();
    case DType::float16:
      return visit.template operator()<Float16>();
    case DType::bfloat16:
      return visit.template operator()<BFloat16>();
    case DType::float32:
    case DType::complex64:
      return visit.template operator()<float>();
    case DType::float64:
    case DType::complex128:
      break;
  }
  return visit.template operator()<double>();
}

}  // namespace lockstep
