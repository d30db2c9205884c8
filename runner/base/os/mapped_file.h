#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace lockstep {

// A file in memory, read-only. The system reads a page when it is first touched.
class MappedFile {
 public:
  // Throws InputError if the file cannot be read, or is a Git LFS pointer in place of the real one.
  explicit MappedFile(std::filesystem::path path);

  std::string_view contents() const { return {reinterpret_cast<const char*>(data_.get()), size_}; }
  // The bytes from `offset` on. They outlive this object.
  std::shared_ptr<std::byte> from(size_t offset) const { return {data_, data_.get() + offset}; }
  const std::filesystem::path& path() const { return path_; }

  // Throws an InputError that names the file.
  [[noreturn]] void fail(const std::string& message) const;
  // Refuses a file that is not as long as its header says.
  void require_size(size_t described) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<std::byte> data_;
  size_t size_ = 0;
};

}  // namespace lockstep
