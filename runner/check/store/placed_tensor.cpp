#include "store/placed_tensor.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/checksum.h"
#include "formats/h5.h"

namespace lockstep {
namespace {

// Null if the bytes cannot be used where they lie.
std::shared_ptr<std::byte> map_bytes(const FileDescriptor& file, uint64_t offset,
                                     const TensorDigest& digest) {
  constexpr uint64_t kWorthMapping = 1U << 18U;
  if (digest.bytes() < kWorthMapping || offset % size_of(digest.dtype) != 0) return nullptr;
  const uint64_t lead = offset % static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  const size_t length = lead + digest.bytes();
  void* start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file.get(),
                     static_cast<off_t>(offset - lead));
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(start) + lead, [start, length](std::byte*) { munmap(start, length); }};
}

Array read_at(const FileDescriptor& file, uint64_t offset, const TensorDigest& digest) {
  struct stat status{};
  const uint64_t size = fstat(file.get(), &status) == 0 ? status.st_size : 0;
  if (offset > size || digest.bytes() > size - offset) throw h5::Error("the file is cut short");
  if (auto mapped = map_bytes(file, offset, digest)) return {digest.dtype, digest.shape, std::move(mapped)};
  Array values(digest.dtype, digest.shape);
  for (std::span<std::byte> rest = values.bytes(); !rest.empty();) {
    const ssize_t got = pread(file.get(), rest.data(), rest.size(), static_cast<off_t>(offset));
    if (got <= 0) throw h5::Error("the file cannot be read to its end");
    rest = rest.subspan(got);
    offset += got;
  }
  return values;
}

}  // namespace

Array read_placed_tensor(const FileDescriptor& file, uint64_t offset, const TensorDigest& digest) {
  Array values = read_at(file, offset, digest);
  if (checksum(values.bytes()) != digest.hash) throw h5::Error("it is damaged (its checksum does not match)");
  return values;
}

}  // namespace lockstep
