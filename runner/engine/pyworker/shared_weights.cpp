#include "pyworker/shared_weights.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "os/heap.h"
#include "results/fingerprints.h"

namespace lockstep {
namespace {

[[noreturn]] void throw_cannot_share() {
  if (errno == ENOMEM || errno == ENOSPC) throw std::bad_alloc();
  throw std::system_error(errno, std::generic_category(), "cannot share the weights with the Python worker");
}

FileDescriptor find_in_process(int process, const std::string& name) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(fmt::format("/proc/{}/fd", process), error), end;
       !error && entry != end; entry.increment(error)) {
    const auto has_name = [&](const std::filesystem::path& link) {
      std::error_code ignored;
      return read_symlink(link, ignored).string().starts_with("/memfd:" + name);
    };
    if (!has_name(entry->path())) continue;
    FileDescriptor found(open(entry->path().c_str(), O_RDWR | O_CLOEXEC));
    // The neighbour may have reused the number since.
    if (has_name(fmt::format("/proc/self/fd/{}", found.get()))) return found;
  }
  return {};
}

void write_at(const FileDescriptor& file, std::span<const std::byte> bytes, int64_t offset) {
  if (!transfer_all(pwrite, file, bytes, offset)) throw_cannot_share();
}

// Byte i of the file says whether weight i is there. A lock on that byte says that a rank is writing it.
bool lock_weight(const FileDescriptor& file, int64_t index, int command, int16_t type) {
  struct flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
  while (fcntl(file.get(), command, &range) != 0) {
    if (errno == EAGAIN || errno == EACCES) return false;
    if (errno != EINTR) throw_cannot_share();
  }
  return true;
}

bool has_weight(const FileDescriptor& file, int64_t index) {
  char is_there = 0;
  return pread(file.get(), &is_there, 1, index) == 1 && is_there != 0;
}

}  // namespace

void SharedWeights::drop() {
  memory_ = {};
  name_.clear();
}

void SharedWeights::open(const std::string& name, uint64_t size) {
  drop();
  // Otherwise two ranks might each make the file at the same moment.
  const FileDescriptor turn(
      processes_.empty() ? -1
                         : ::open(fmt::format("/proc/{}", processes_.front()).c_str(), O_RDONLY | O_CLOEXEC));
  flock(turn.get(), LOCK_EX);
  for (auto process = processes_.begin(); memory_.get() < 0 && process != processes_.end(); ++process)
    memory_ = find_in_process(*process, name);
  if (memory_.get() < 0) {
    memory_ = FileDescriptor(memfd_create(name.c_str(), MFD_CLOEXEC));
    if (memory_.get() < 0 || ftruncate(memory_.get(), static_cast<off_t>(size)) != 0) throw_cannot_share();
  }
  name_ = name;
}

Json SharedWeights::load(const PythonWeights& weights) {
  const std::vector<size_t> supplied = weights.supplied();
  Json table = Json::array();
  int64_t size = std::ssize(supplied);
  for (const size_t index : supplied) {
    const auto [dtype, shape] = weights.type_of(index);
    const int64_t bytes = element_count(shape) * static_cast<int64_t>(size_of(dtype));
    // A worker frees the pages of a large weight that it has replaced. 64 is torch's alignment.
    const int64_t alignment = bytes >= 65'536 ? 65'536 : 64;
    const int64_t offset = (size + alignment - 1) / alignment * alignment;
    table.push_back({{"offset", offset}, {"dtype", name_of(dtype)}, {"shape", shape}});
    size = offset + bytes;
  }
  const std::string name =
      "lockstep-weights-" +
      text_fingerprint(fmt::format("{} {} {}", processes_, weights.identity(), table.dump()));
  if (name != name_) open(name, size);

  try {
    // The first round skips what another rank is writing, so that the ranks share the work.
    for (const int command : {F_OFD_SETLK, F_OFD_SETLKW}) {
      for (int64_t i = 0; i < std::ssize(supplied); ++i) {
        if (has_weight(memory_, i) || !lock_weight(memory_, i, command, F_WRLCK)) continue;
        if (!has_weight(memory_, i)) {
          const Array values = weights.read(supplied[i]);
          note_heap_turnover(values.bytes().size());
          write_at(memory_, values.bytes(), table[i].at("offset").get<int64_t>());
          write_at(memory_, std::as_bytes(std::span("1", 1)), i);
        }
        lock_weight(memory_, i, F_OFD_SETLK, F_UNLCK);
      }
    }
  } catch (...) {
    // This also releases the lock.
    drop();
    throw;
  }
  return table;
}

}  // namespace lockstep
