#include "core/array.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "core/element.h"

namespace lockstep {
namespace {

// Calls `copy(offset, length)` for each contiguous block of `region`. Both count elements of the whole array.
template <typename Copy>
void for_each_block(const Shape& shape, const Region& region, size_t axis, int64_t offset, const Copy& copy) {
  int64_t stride = 1;
  bool rest_is_whole = true;
  for (size_t inner = axis + 1; inner < shape.size(); ++inner) {
    stride *= shape[inner];
    rest_is_whole = rest_is_whole && region[inner].size() == 1 && region[inner][0].size() == shape[inner];
  }
  for (const Range& range : region[axis]) {
    if (rest_is_whole) {
      copy(offset + (range.begin * stride), range.size() * stride);
      continue;
    }
    for (int64_t i = range.begin; i < range.end; ++i) {
      for_each_block(shape, region, axis + 1, offset + (i * stride), copy);
    }
  }
}

Shape shape_of(const Region& region, const Shape& within) {
  if (region.size() != within.size()) throw std::logic_error("a region has the wrong number of axes");
  Shape shape;
  for (size_t axis = 0; axis < region.size(); ++axis) {
    for (const Range& range : region[axis]) {
      if (range.begin < 0 || range.size() < 0 || range.end > within[axis]) {
        throw std::logic_error(fmt::format("positions {} to {} lie outside axis {} of {}", range.begin,
                                           range.end, axis, to_string(within)));
      }
    }
    shape.push_back(total_size(region[axis]));
  }
  return shape;
}

template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_class_v<From> || std::is_class_v<To>) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

Array::Array(DType dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)) {
  data_.reset(static_cast<std::byte*>(::operator new(bytes().size())),
              [](std::byte* data) { ::operator delete(data); });
}

Array::Array(DType dtype, Shape shape, std::shared_ptr<std::byte> data)
    : dtype_(dtype), shape_(std::move(shape)), data_(std::move(data)) {}

Array Array::zeros(DType dtype, Shape shape) {
  Array array(dtype, std::move(shape));
  std::ranges::fill(array.bytes(), std::byte{0});
  return array;
}

Array Array::cast(DType to) const {
  if (to == dtype_) return *this;
  if (is_complex(to) != is_complex(dtype_)) {
    throw std::invalid_argument(fmt::format("cannot convert {} to {}", name_of(dtype_), name_of(to)));
  }
  Array result(to, shape_);
  with_element_type(dtype_, [&]<typename From>() {
    with_element_type(to, [&]<typename To>() {
      const std::span<const From> source = as<const From>();
      To* target = result.as<To>().data();
      for (size_t i = 0; i < source.size(); ++i) target[i] = convert<To>(source[i]);
    });
  });
  return result;
}

Array Array::reshaped(Shape shape) const {
  if (element_count(shape) != size()) {
    throw std::logic_error(fmt::format("cannot reshape {} to {}", to_string(shape_), to_string(shape)));
  }
  return {dtype_, std::move(shape), data_};
}

Array Array::take(int axis, const std::vector<Range>& ranges) const {
  Region region = whole_region(shape_);
  region.at(axis) = ranges;
  const Shape shape = shape_of(region, shape_);
  const auto element = static_cast<int64_t>(size_of(dtype_));
  if (element_count(shape) == 0) return {dtype_, shape};
  if (ranges.size() == 1 && shape == shape_) return *this;
  if (ranges.size() == 1 && element_count({shape_.begin(), shape_.begin() + axis}) == 1) {
    const int64_t offset = ranges[0].begin * (size() / shape_[axis]) * element;
    return {dtype_, shape, {data_, data_.get() + offset}};
  }
  Array part(dtype_, shape);
  std::byte* next = part.data_.get();
  for_each_block(shape_, region, 0, 0, [&](int64_t offset, int64_t length) {
    next = std::copy_n(data_.get() + (offset * element), length * element, next);
  });
  return part;
}

Region whole_region(const Shape& shape) {
  Region region;
  for (const int64_t extent : shape) region.push_back({Range{0, extent}});
  return region;
}

void put(const Array& part, const Region& region, Array& whole) {
  if (part.dtype() != whole.dtype() || part.shape() != shape_of(region, whole.shape())) {
    throw std::logic_error(fmt::format("a part of shape {} does not fit its place in {}",
                                       to_string(part.shape()), to_string(whole.shape())));
  }
  const auto element = static_cast<int64_t>(size_of(part.dtype()));
  const std::byte* next = part.bytes().data();
  std::byte* target = whole.bytes().data();
  const auto copy = [&](int64_t offset, int64_t length) {
    std::copy_n(next, length * element, target + (offset * element));
    next += length * element;
  };
  if (region.empty()) {
    copy(0, 1);
  } else {
    for_each_block(whole.shape(), region, 0, 0, copy);
  }
}

bool same_bits(const Array& a, const Array& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.size() == 0 || std::memcmp(a.bytes().data(), b.bytes().data(), a.bytes().size()) == 0);
}

}  // namespace lockstep
