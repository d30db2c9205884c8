#include "formats/stored_tensor.h"

#include <algorithm>
#include <bit>
#include <functional>

namespace lockstep {

static_assert(std::endian::native == std::endian::little, "tensors are read without byte swapping");

Array StoredTensor::read(const std::optional<Shard>& shard) const {
  Array part = shard ? view_.take(shard->axis, shard->held) : view_;
  const std::byte* start = part.bytes().data();
  const std::span<std::byte> stored = view_.bytes();
  if (!std::less{}(start, stored.data()) && !std::less{}(stored.data() + stored.size(), start)) {
    Array copy(part.dtype(), part.shape());
    std::ranges::copy(part.bytes(), copy.bytes().begin());
    part = copy;
  }
  // A file may store `true` as any nonzero byte, but a C++ bool must be 0 or 1.
  if (part.dtype() == DType::boolean) {
    for (uint8_t& flag : part.as<uint8_t>()) flag = flag == 0 ? 0 : 1;
  }
  return part;
}

Array StoredTensor::view() const {
  const bool is_aligned = reinterpret_cast<uintptr_t>(view_.bytes().data()) % size_of(dtype()) == 0;
  return is_aligned && dtype() != DType::boolean ? view_ : read();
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
