#include "os/mapped_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "os/file_io.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

MappedFile::MappedFile(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  if (status.type() == fs::file_type::not_found) {
    const fs::path target = fs::read_symlink(path_, error);
    fail(error ? "no such file" : fmt::format("a link to {}, which does not exist", target.string()));
  }
  if (error) fail("cannot be read: " + error.message());
  if (!fs::is_regular_file(status))
    fail(fs::is_directory(status) ? "a folder, not a file" : "not a regular file");

  const FileDescriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) fail("cannot be read: " + last_error());
  size_ = fs::file_size(path_, error);
  if (error) fail("cannot be read: " + error.message());
  if (size_ == 0) fail("the file is empty");
  void* start = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) fail("cannot be mapped into memory: " + last_error());
  data_.reset(static_cast<std::byte*>(start), [size = size_](std::byte* data) { munmap(data, size); });

  if (contents().starts_with("version https://git-lfs")) {
    fail("a Git LFS pointer, not the actual file; run `git lfs pull`");
  }
}

void MappedFile::fail(const std::string& message) const { throw InputError({path_.string()}, message); }

void MappedFile::require_size(size_t expected) const {
  if (size_ == expected) return;
  fail(fmt::format("{}: the file has {} bytes, and its header describes {}",
                   size_ < expected ? "truncated" : "too long", size_, expected));
}

}  // namespace lockstep
