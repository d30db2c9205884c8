#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "core/placement.h"

namespace lockstep {

struct Float8;

// How a tensor's bytes in a file differ from those of an Array.
struct Encoding {
  // In elements. Empty for row-major order.
  Shape strides;
  bool is_big_endian = false;
  // If set, an element is one byte of this format, and the tensor's dtype is float32.
  const Float8* float8 = nullptr;
};

// A tensor in a memory-mapped file. Its bytes are loaded only when they are read.
class StoredTensor {
 public:
  StoredTensor(std::filesystem::path file, Array view) : file_(std::move(file)), view_(std::move(view)) {}
  // The caller has checked that all elements lie in the file.
  StoredTensor(std::filesystem::path file, DType dtype, Shape shape, std::shared_ptr<std::byte> data,
               Encoding encoding);

  const std::filesystem::path& file() const { return file_; }
  DType dtype() const { return view_.dtype(); }
  const Shape& shape() const { return view_.shape(); }
  bool is_float8() const { return encoding_ && encoding_->float8 != nullptr; }

  // Copies the tensor, or one shard of it. The result does not depend on the file.
  Array read(const std::optional<Shard>& shard = std::nullopt) const;
  // Returns the whole tensor, read-only. Copies only unaligned, boolean and encoded tensors.
  Array view() const;

 private:
  std::filesystem::path file_;
  // Read-only, and not always aligned for its dtype. With an encoding, only the start of its bytes is valid.
  Array view_;
  std::optional<Encoding> encoding_;
};

// Returns the byte size of a shape from an untrusted header, or nullopt if it is negative or impossibly
// large.
std::optional<uint64_t> checked_byte_size(DType dtype, const Shape& shape);
// Decodes an unsigned integer of up to 8 bytes.
uint64_t little_endian(std::string_view bytes);

}  // namespace lockstep
