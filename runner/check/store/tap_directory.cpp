#include "store/tap_directory.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>

#include "core/checksum.h"
#include "formats/h5.h"

namespace lockstep {
namespace {

// A dtype is stored as its index in this list, so the order must not change.
constexpr std::array kDirectoryTypes{DType::boolean, DType::uint8,   DType::int8,      DType::int16,
                                     DType::int32,   DType::int64,   DType::float16,   DType::bfloat16,
                                     DType::float32, DType::float64, DType::complex64, DType::complex128};

// Returns null if the tensor is too small to be worth mapping, is misaligned, or cannot be mapped.
std::shared_ptr<std::byte> map_bytes(const FileDescriptor& file, uint64_t offset, const TensorDigest& digest,
                                     bool reads_all) {
  constexpr uint64_t kMinMappedBytes = 1U << 18U;
  if (digest.bytes() < kMinMappedBytes || offset % size_of(digest.dtype) != 0) return nullptr;
  const uint64_t page_offset = offset % static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  const size_t length = page_offset + digest.bytes();
  void* start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE | (reads_all ? MAP_POPULATE : 0), file.get(),
                     static_cast<off_t>(offset - page_offset));
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(start) + page_offset,
          [start, length](std::byte*) { munmap(start, length); }};
}

}  // namespace

Array read_unverified_at(const FileDescriptor& file, uint64_t offset, const TensorDigest& digest,
                         bool reads_all) {
  struct stat status{};
  const uint64_t size = fstat(file.get(), &status) == 0 ? status.st_size : 0;
  if (offset > size || digest.bytes() > size - offset) throw h5::Error("the file is cut short");
  if (auto mapped = map_bytes(file, offset, digest, reads_all))
    return {digest.dtype, digest.shape, std::move(mapped)};
  Array values(digest.dtype, digest.shape);
  for (std::span<std::byte> rest = values.bytes(); !rest.empty();) {
    const ssize_t got = pread(file.get(), rest.data(), rest.size(), static_cast<off_t>(offset));
    if (got <= 0) throw h5::Error("the file cannot be read to its end");
    rest = rest.subspan(got);
    offset += got;
  }
  return values;
}

Array pack_directory(const TapDirectory& directory, const std::vector<std::string>& tap_order) {
  std::map<std::string_view, int64_t> positions;
  for (int64_t position = 0; position < std::ssize(tap_order); ++position)
    positions.emplace(tap_order[position], position);
  std::vector<int64_t> words;
  for (const auto& [key, entry] : directory) {
    const auto position = positions.find(key.second);
    if (position == positions.end()) continue;
    const TensorDigest& digest = entry.digest;
    words.insert(words.end(), {key.first, position->second, static_cast<int64_t>(entry.offset),
                               static_cast<int64_t>(digest.hash),
                               std::ranges::find(kDirectoryTypes, digest.dtype) - kDirectoryTypes.begin(),
                               std::ssize(digest.shape)});
    words.insert(words.end(), digest.shape.begin(), digest.shape.end());
  }
  const Array packed(DType::int64, {std::ssize(words)});
  std::ranges::copy(words, packed.as<int64_t>().begin());
  return packed;
}

TapDirectory unpack_directory(const Array& packed, const std::vector<std::string>& tap_order) {
  const auto malformed = [] { return h5::Error("its directory is malformed"); };
  if (packed.dtype() != DType::int64) throw malformed();
  std::span<const uint64_t> rest = packed.as<const uint64_t>();
  const auto next = [&](uint64_t limit = UINT64_MAX) {
    if (rest.empty() || (limit != UINT64_MAX && rest.front() >= limit)) throw malformed();
    return std::exchange(rest, rest.subspan(1)).front();
  };
  TapDirectory directory;
  while (!rest.empty()) {
    const auto sample = static_cast<int64_t>(next());
    TapLocation& location = directory[{sample, tap_order[next(tap_order.size())]}];
    location.offset = next();
    location.digest.hash = next();
    location.digest.dtype = kDirectoryTypes[next(kDirectoryTypes.size())];
    uint64_t bytes = size_of(location.digest.dtype);
    for (uint64_t axes = next(); axes > 0; --axes) {
      const uint64_t extent = next(INT64_MAX);
      if (__builtin_mul_overflow(bytes, extent, &bytes)) throw malformed();
      location.digest.shape.push_back(static_cast<int64_t>(extent));
    }
  }
  return directory;
}

Array read_tensor_at(const FileDescriptor& file, uint64_t offset, const TensorDigest& digest) {
  Array values = read_unverified_at(file, offset, digest, true);
  if (checksum(values.bytes()) != digest.hash) throw h5::Error("it is damaged (its checksum does not match)");
  return values;
}

}  // namespace lockstep
