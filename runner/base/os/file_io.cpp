#include "os/file_io.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_file_error(std::string_view verb, const fs::path& file, int cause = errno) {
  throw std::system_error(cause, std::generic_category(), fmt::format("cannot {} {}", verb, file.string()));
}

void write_all(const FileDescriptor& target, std::string_view text, const fs::path& name) {
  while (!text.empty()) {
    const ssize_t written = write(target.get(), text.data(), text.size());
    if (written < 0 && errno != EINTR) throw_file_error("write", name);
    if (written > 0) text.remove_prefix(static_cast<size_t>(written));
  }
}

}  // namespace

bool is_disk_full(const std::exception& error) {
  if (const auto* system = dynamic_cast<const std::system_error*>(&error)) {
    return system->code() == std::errc::no_space_on_device ||
           system->code() == std::error_condition(EDQUOT, std::generic_category());
  }
  return dynamic_cast<const QuotaExceeded*>(&error) != nullptr;
}

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

FileDescriptor open_file(const fs::path& file, int flags) {
  FileDescriptor opened(open(file.c_str(), flags | O_CLOEXEC, 0666));
  if (opened.get() < 0) throw_file_error((flags & O_ACCMODE) == O_RDONLY ? "read" : "write", file);
  return opened;
}

void make_folder(const fs::path& folder) {
  std::error_code cause;
  fs::create_directories(folder, cause);
  if (cause) throw_file_error("make the folder", folder, cause.value());
}

std::string read_file(const fs::path& file, uint64_t offset) {
  const FileDescriptor source = open_file(file, O_RDONLY);
  std::string text;
  std::array<char, 16384> block{};
  while (true) {
    const ssize_t got =
        pread(source.get(), block.data(), block.size(), static_cast<off_t>(offset + text.size()));
    if (got == 0) return text;
    if (got < 0 && errno != EINTR) throw_file_error("read", file);
    if (got > 0) text.append(block.data(), static_cast<size_t>(got));
  }
}

void append_to_file(const fs::path& file, std::string_view text) {
  const FileDescriptor target = open_file(file, O_WRONLY | O_CREAT | O_APPEND);
  const off_t size = lseek(target.get(), 0, SEEK_END);
  try {
    write_all(target, text, file);
  } catch (const std::system_error&) {
    // Removes a partial write, which would corrupt the next appended text.
    [[maybe_unused]] const int ignored = ftruncate(target.get(), size);
    throw;
  }
}

void replace_file(const fs::path& file, std::string_view text) {
  const fs::path partial = file.string() + ".partial";
  try {
    const FileDescriptor target = open_file(partial, O_WRONLY | O_CREAT | O_TRUNC);
    write_all(target, text, file);
    if (fsync(target.get()) != 0 || std::rename(partial.c_str(), file.c_str()) != 0)
      throw_file_error("write", file);
  } catch (const std::system_error&) {
    unlink(partial.c_str());
    throw;
  }
}

}  // namespace lockstep
