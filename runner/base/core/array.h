#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "core/dtype.h"
#include "core/shape.h"

namespace lockstep {

// A contiguous, row-major tensor in host memory. Copies share their bytes, so only the code that created an
// array may write to it.
class Array {
 public:
  Array() = default;
  // Leaves the elements uninitialised.
  Array(DType dtype, Shape shape);
  // Wraps existing bytes without copying. `data` keeps them alive.
  Array(DType dtype, Shape shape, std::shared_ptr<std::byte> data);
  static Array zeros(DType dtype, Shape shape);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return element_count(shape_); }
  std::span<std::byte> bytes() const { return {data_.get(), static_cast<size_t>(size()) * size_of(dtype_)}; }

  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data_.get()), bytes().size() / sizeof(T)};
  }

  // Converts like `torch.Tensor.to`. Complex arrays convert only to complex.
  Array cast(DType to) const;
  Array reshaped(Shape shape) const;
  // Concatenates the given ranges of one axis. The result shares bytes with this array if it is one
  // contiguous block.
  Array take(int axis, const std::vector<Range>& ranges) const;

 private:
  DType dtype_ = DType::float32;
  Shape shape_{0};
  std::shared_ptr<std::byte> data_;
};

// A selection within an array: a list of ranges for each axis.
using Region = std::vector<std::vector<Range>>;

Region whole_region(const Shape& shape);
// Copies `part` into `region` of `whole`.
void put(const Array& part, const Region& region, Array& whole);

bool same_bits(const Array& a, const Array& b);

}  // namespace lockstep
