#pragma once

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep {

// A run needs more room than its storage quota gives it.
class QuotaExceeded : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Whether `error` is a QuotaExceeded, or a std::system_error about a full disk.
bool is_disk_full(const std::exception& error);

class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int descriptor) : descriptor_(descriptor) {}
  ~FileDescriptor();
  FileDescriptor(FileDescriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;

  // -1 if there is none.
  int get() const { return descriptor_; }

 private:
  int descriptor_ = -1;
};

// All of these throw std::system_error, with the file and the cause in its message.

// `flags` as for open(2). The descriptor is closed on exec.
FileDescriptor open_file(const std::filesystem::path& file, int flags);
void make_folder(const std::filesystem::path& folder);
// From `offset` to the end.
std::string read_file(const std::filesystem::path& file, uint64_t offset = 0);
// Closes the file again, which is what makes the text visible to other NFS clients.
void append_to_file(const std::filesystem::path& file, std::string_view text);
// A reader, or a crash, sees the old contents or the new, never a part.
void replace_file(const std::filesystem::path& file, std::string_view text);

}  // namespace lockstep
