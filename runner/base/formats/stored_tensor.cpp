#include "formats/stored_tensor.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <vector>

#include "formats/float8.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "only big-endian files are swapped");

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

// Calls `visit` with the position in the file of each element of `region`, in row-major order.
template <typename Visit>
void for_each_position(const Region& region, const Shape& strides, size_t axis, int64_t start,
                       const Visit& visit) {
  for (const Range& range : region[axis]) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      if (axis + 1 == region.size()) {
        visit(start + (i * strides[axis]));
      } else {
        for_each_position(region, strides, axis + 1, start + (i * strides[axis]), visit);
      }
    }
  }
}

Array decoded(const Array& stored, const Encoding& encoding, const std::optional<Shard>& shard) {
  Region region = whole_region(stored.shape());
  Shape shape = stored.shape();
  if (shard) {
    region.at(shard->axis) = shard->held;
    shape.at(shard->axis) = total_size(shard->held);
  }
  Array part(stored.dtype(), shape);
  if (part.size() == 0) return part;
  const auto for_each = [&](const auto& visit) {
    region.empty() ? visit(0) : for_each_position(region, encoding.strides, 0, 0, visit);
  };
  const std::byte* source = stored.bytes().data();
  const size_t width = size_of(part.dtype());
  if (encoding.float8 != nullptr) {
    float* next = part.as<float>().data();
    for_each([&](int64_t at) { *next++ = encoding.float8->values[static_cast<uint8_t>(source[at])]; });
  } else {
    std::byte* next = part.bytes().data();
    for_each([&](int64_t at) { next = std::copy_n(source + (at * width), width, next); });
  }
  if (encoding.is_big_endian) {
    const std::span<std::byte> bytes = part.bytes();
    const size_t component = is_complex(part.dtype()) ? width / 2 : width;
    for (size_t at = 0; at < bytes.size(); at += component)
      std::ranges::reverse(bytes.subspan(at, component));
  }
  return part;
}

Array copied(const Array& stored, const std::optional<Shard>& shard) {
  Array part = shard ? stored.take(shard->axis, shard->held) : stored;
  const std::byte* start = part.bytes().data();
  const std::span<std::byte> bytes = stored.bytes();
  if (std::less{}(start, bytes.data()) || std::less{}(bytes.data() + bytes.size(), start)) return part;
  Array copy(part.dtype(), part.shape());
  std::ranges::copy(part.bytes(), copy.bytes().begin());
  return copy;
}

}  // namespace

StoredTensor::StoredTensor(std::filesystem::path file, DType dtype, Shape shape,
                           std::shared_ptr<std::byte> data, Encoding encoding)
    : file_(std::move(file)), view_(dtype, std::move(shape), std::move(data)) {
  const Shape row_major = row_major_strides(view_.shape());
  if (encoding.strides.empty()) encoding.strides = row_major;
  if (encoding.strides != row_major || encoding.is_big_endian || encoding.float8 != nullptr)
    encoding_ = std::move(encoding);
}

Array StoredTensor::read(const std::optional<Shard>& shard) const {
  Array part = encoding_ ? decoded(view_, *encoding_, shard) : copied(view_, shard);
  // A file may store `true` as any nonzero byte, but a C++ bool must be 0 or 1.
  if (part.dtype() == DType::boolean) {
    for (uint8_t& flag : part.as<uint8_t>()) flag = flag == 0 ? 0 : 1;
  }
  return part;
}

Array StoredTensor::view() const {
  const bool is_aligned = reinterpret_cast<uintptr_t>(view_.bytes().data()) % size_of(dtype()) == 0;
  return is_aligned && !encoding_ && dtype() != DType::boolean ? view_ : read();
}

std::optional<uint64_t> checked_byte_size(DType dtype, const Shape& shape) {
  constexpr int64_t kMaxElements = int64_t{1} << 56;
  int64_t elements = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || extent > kMaxElements / elements) return std::nullopt;
    elements *= std::max<int64_t>(extent, 1);
  }
  return element_count(shape) * size_of(dtype);
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i)
    value |= uint64_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
  return value;
}

}  // namespace lockstep
