#pragma once

#include <array>
#include <type_traits>

#include "compare/scan.h"
#include "core/array.h"
#include "core/element.h"

namespace lockstep {

inline int64_t reals_per_element(const Array& array) { return is_complex(array.dtype()) ? 2 : 1; }

// A row is the trailing axes, merged until they hold 64 reals.
inline int64_t row_length(const Shape& shape, DType dtype) {
  constexpr int64_t kRowElements = 64;
  int64_t length = is_complex(dtype) ? 2 : 1;
  for (size_t axis = shape.size(); axis > 0 && length < kRowElements; --axis) length *= shape[axis - 1];
  return length;
}

inline ScanType scan_type_of(DType dtype) {
  if (dtype == DType::bfloat16) return ScanType::bfloat16;
  if (dtype == DType::float16) return ScanType::float16;
  if (dtype == DType::float32 || dtype == DType::complex64) return ScanType::float32;
  return dtype == DType::float64 || dtype == DType::complex128 ? ScanType::float64 : ScanType::none;
}

template <typename T>
void widen_to_double(const std::byte* bytes, int64_t count, double* wide) {
  const T* source = reinterpret_cast<const T*>(bytes);
  using Through = std::conditional_t<std::is_class_v<T>, float, T>;
  for (int64_t i = 0; i < count; ++i) wide[i] = static_cast<double>(static_cast<Through>(source[i]));
}

// Reads a tensor of any dtype as a flat sequence of real numbers.
class RealView {
 public:
  // The most elements that as_doubles() returns at once.
  static constexpr int64_t kBlock = 4096;

  explicit RealView(const Array& array) : type_(scan_type_of(array.dtype())), bytes_(array.bytes().data()) {
    with_element_type(array.dtype(), [&]<typename T>() {
      widen_ = widen_to_double<T>;
      size_ = sizeof(T);
    });
  }

  ScanType type() const { return type_; }
  const std::byte* from(int64_t index) const { return bytes_ + (index * size_); }
  double at(int64_t index) { return *as_doubles({index, index + 1}); }
  // Valid until the next call.
  const double* as_doubles(Range block) {
    if (type_ == ScanType::float64) return reinterpret_cast<const double*>(from(block.begin));
    widen_(from(block.begin), block.size(), wide_.data());
    return wide_.data();
  }

 private:
  ScanType type_;
  const std::byte* bytes_;
  int64_t size_ = 0;
  void (*widen_)(const std::byte*, int64_t, double*) = nullptr;
  std::array<double, kBlock> wide_;
};

}  // namespace lockstep
