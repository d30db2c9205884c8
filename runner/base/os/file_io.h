#pragma once

// File operations that report errors with the file name and errno.

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep {

// Thrown when a run needs more disk space than its storage quota.
class QuotaExceeded : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// True for a QuotaExceeded, and for a std::system_error with ENOSPC or EDQUOT.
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

  // -1 if no file is open.
  int get() const { return descriptor_; }

 private:
  int descriptor_ = -1;
};

// `transfer` is pread or pwrite. Returns false if it fails or the file ends, and leaves errno as it is then.
template <typename Transfer, typename Byte>
bool transfer_all(const Transfer& transfer, const FileDescriptor& file, std::span<Byte> bytes,
                  int64_t offset) {
  while (!bytes.empty()) {
    const auto count = transfer(file.get(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
    offset += count;
  }
  return true;
}

// The functions below throw std::system_error.

// `flags` are those of open(2). The descriptor is closed on exec.
FileDescriptor open_file(const std::filesystem::path& file, int flags);
void make_folder(const std::filesystem::path& folder);
// Reads from `offset` to the end.
std::string read_file(const std::filesystem::path& file, uint64_t offset = 0);
// Opens, appends and closes. Closing makes the text visible to other NFS clients.
void append_to_file(const std::filesystem::path& file, std::string_view text);
// Replaces the file atomically: readers see the old or the new contents, even after a crash.
void replace_file(const std::filesystem::path& file, std::string_view text);

}  // namespace lockstep
