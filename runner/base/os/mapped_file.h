#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace lockstep {

// A read-only memory-mapped file. The system loads each page on first access.
class MappedFile {
 public:
  // Throws InputError if the file is unreadable, empty, or a Git LFS pointer.
  explicit MappedFile(std::filesystem::path path);

  std::string_view contents() const { return {reinterpret_cast<const char*>(data_.get()), size_}; }
  // Returns the bytes from `offset` onwards. The pointer keeps the mapping alive.
  std::shared_ptr<std::byte> from(size_t offset) const { return {data_, data_.get() + offset}; }
  const std::filesystem::path& path() const { return path_; }

  // Throws an InputError that names the file.
  [[noreturn]] void fail(const std::string& message) const;
  // Throws InputError unless the file's size is `expected`, the size that its header describes.
  void require_size(size_t expected) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<std::byte> data_;
  size_t size_ = 0;
};

}  // namespace lockstep
