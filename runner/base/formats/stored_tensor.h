#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <utility>

#include "core/placement.h"

namespace lockstep {

// A tensor in a file. Its bytes are not touched until it is read.
class StoredTensor {
 public:
  StoredTensor(std::filesystem::path file, Array view) : file_(std::move(file)), view_(std::move(view)) {}

  const std::filesystem::path& file() const { return file_; }
  DType dtype() const { return view_.dtype(); }
  const Shape& shape() const { return view_.shape(); }

  // A copy of the tensor, or of one shard, that no longer depends on the file.
  Array read(const std::optional<Shard>& shard = std::nullopt) const;
  // The whole tensor, read-only. It is copied only if it cannot be used where it lies.
  Array view() const;

 private:
  std::filesystem::path file_;
  // Read-only, and not always aligned for its dtype.
  Array view_;
};

// The size that a file's header claims for a tensor; nothing if it is beyond any real one.
std::optional<uint64_t> claimed_bytes(DType dtype, const Shape& shape);
uint64_t little_endian(std::string_view bytes);

}  // namespace lockstep
