#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <utility>

#include "core/placement.h"

namespace lockstep {

// A tensor in a memory-mapped file. Its bytes are loaded only when they are read.
class StoredTensor {
 public:
  StoredTensor(std::filesystem::path file, Array view) : file_(std::move(file)), view_(std::move(view)) {}

  const std::filesystem::path& file() const { return file_; }
  DType dtype() const { return view_.dtype(); }
  const Shape& shape() const { return view_.shape(); }

  // Copies the tensor, or one shard of it. The result does not depend on the file.
  Array read(const std::optional<Shard>& shard = std::nullopt) const;
  // Returns the whole tensor, read-only. Copies only unaligned and boolean tensors.
  Array view() const;

 private:
  std::filesystem::path file_;
  // Read-only, and not always aligned for its dtype.
  Array view_;
};

// Returns the byte size of a shape from an untrusted header, or nullopt if it is negative or impossibly
// large.
std::optional<uint64_t> checked_byte_size(DType dtype, const Shape& shape);
// Decodes an unsigned integer of up to 8 bytes.
uint64_t little_endian(std::string_view bytes);

}  // namespace lockstep
