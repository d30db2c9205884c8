#include "formats/zip.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <memory>

#include "formats/stored_tensor.h"

namespace lockstep {
namespace {

constexpr uint64_t kZipStored = 0;
constexpr uint64_t kZipDeflated = 8;
// In a 32-bit field: the value is in the ZIP64 record.
constexpr uint64_t kZipTooLarge = 0xFFFFFFFF;

// A part of an archive. Reading outside it refuses the archive.
class ZipBytes {
 public:
  ZipBytes(const MappedFile& archive, std::string_view bytes) : archive_(&archive), bytes_(bytes) {}

  uint64_t size() const { return bytes_.size(); }
  std::string_view text() const { return bytes_; }
  uint64_t number(uint64_t offset, uint64_t width) const { return little_endian(part(offset, width).bytes_); }

  ZipBytes part(uint64_t offset, uint64_t length) const {
    if (offset > size() || length > size() - offset) refuse();
    return {*archive_, bytes_.substr(offset, length)};
  }
  // From a record that must have this signature, to the end.
  ZipBytes record(uint64_t offset, std::string_view signature) const {
    if (part(offset, signature.size()).bytes_ != signature) refuse();
    return part(offset, size() - offset);
  }
  [[noreturn]] void refuse() const { archive_->refuse("the zip archive is damaged"); }

 private:
  const MappedFile* archive_;
  std::string_view bytes_;
};

struct ZipDirectory {
  uint64_t members = 0;
  ZipBytes bytes;
};

ZipDirectory zip_directory(const MappedFile& archive) {
  constexpr uint64_t kEndSize = 22;
  constexpr uint64_t kLongestComment = 0xFFFF;
  constexpr uint64_t kLocatorSize = 20;
  const ZipBytes all(archive, archive.contents());
  const uint64_t tail = all.size() - std::min(all.size(), kEndSize + kLongestComment);
  const size_t found = all.text().substr(tail).rfind("PK\x05\x06");
  if (found == std::string_view::npos || tail + found + kEndSize > all.size())
    archive.refuse("truncated: the zip archive has no directory at its end");
  const uint64_t at = tail + found;
  if (at >= kLocatorSize && all.part(at - kLocatorSize, 4).text() == "PK\x06\x07") {
    const ZipBytes end = all.record(all.number(at - kLocatorSize + 8, 8), "PK\x06\x06");
    return {end.number(32, 8), all.part(end.number(48, 8), end.number(40, 8))};
  }
  return {all.number(at + 10, 2), all.part(all.number(at + 16, 4), all.number(at + 12, 4))};
}

void read_zip64_fields(const ZipBytes& extra, ZipMember& member) {
  for (uint64_t at = 0; at + 4 <= extra.size(); at += 4 + extra.number(at + 2, 2)) {
    if (extra.number(at, 2) != 1) continue;
    const ZipBytes fields = extra.part(at + 4, extra.number(at + 2, 2));
    uint64_t next = 0;
    for (uint64_t* field : {&member.size, &member.stored_size, &member.offset}) {
      if (*field != kZipTooLarge) continue;
      *field = fields.number(next, 8);
      next += 8;
    }
    return;
  }
}

// False unless the stream is sound and fills `target` exactly.
bool inflate_into(std::string_view source, std::span<std::byte> target) {
  // zlib counts in 32 bits.
  constexpr size_t kStep = size_t{1} << 30U;
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) return false;
  const std::unique_ptr<z_stream, int (*)(z_stream*)> guard(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(source.data()));
  stream.next_out = reinterpret_cast<Bytef*>(target.data());
  int result = Z_OK;
  while (result == Z_OK) {
    stream.avail_in = static_cast<uInt>(std::min(kStep, source.size() - stream.total_in));
    stream.avail_out = static_cast<uInt>(std::min(kStep, target.size() - stream.total_out));
    result = inflate(&stream, Z_NO_FLUSH);
  }
  return result == Z_STREAM_END && stream.total_out == target.size();
}

}  // namespace

std::vector<ZipMember> zip_members(const MappedFile& archive) {
  constexpr uint64_t kEntrySize = 46;
  constexpr uint64_t kLocalSize = 30;
  const ZipBytes all(archive, archive.contents());
  const ZipDirectory directory = zip_directory(archive);
  std::vector<ZipMember> members;
  for (uint64_t at = 0; at < directory.bytes.size();) {
    const ZipBytes entry = directory.bytes.record(at, "PK\x01\x02");
    const ZipBytes name = entry.part(kEntrySize, entry.number(28, 2));
    const ZipBytes extra = entry.part(kEntrySize + name.size(), entry.number(30, 2));
    ZipMember member{.name = std::string(name.text()),
                     .method = entry.number(10, 2),
                     .is_encrypted = (entry.number(8, 2) & 1U) != 0,
                     .crc = entry.number(16, 4),
                     .offset = entry.number(42, 4),
                     .stored_size = entry.number(20, 4),
                     .size = entry.number(24, 4)};
    read_zip64_fields(extra, member);
    // No checksum covers a name, but it is written twice.
    const ZipBytes local = all.record(member.offset, "PK\x03\x04");
    if (local.part(kLocalSize, local.number(26, 2)).text() != member.name) all.refuse();
    member.offset += kLocalSize + name.size() + local.number(28, 2);
    all.part(member.offset, member.stored_size);
    members.push_back(std::move(member));
    at += kEntrySize + name.size() + extra.size() + entry.number(32, 2);
  }
  if (members.size() != directory.members) all.refuse();
  return members;
}

Array unzip(const MappedFile& archive, const ZipMember& member) {
  // Deflate cannot do better than this, so a size beyond it is not worth the memory.
  constexpr uint64_t kBestRatio = 1032;
  const auto refuse_if = [&](bool is_bad, std::string_view why) {
    if (is_bad) archive.refuse(fmt::format("'{}' {}", member.name, why));
  };
  refuse_if(member.is_encrypted, "is encrypted");
  refuse_if(member.method != kZipStored && member.method != kZipDeflated, "is neither stored nor deflated");
  refuse_if(member.size == 0, "is empty");
  const bool is_stored = member.method == kZipStored;
  refuse_if(is_stored ? member.size != member.stored_size : member.size / kBestRatio > member.stored_size,
            "is damaged (its sizes do not agree)");

  const Shape shape{static_cast<int64_t>(member.size)};
  Array bytes =
      is_stored ? Array(DType::uint8, shape, archive.from(member.offset)) : Array(DType::uint8, shape);
  refuse_if(!is_stored &&
                !inflate_into(archive.contents().substr(member.offset, member.stored_size), bytes.bytes()),
            "is damaged (it cannot be inflated)");
  refuse_if(crc32_z(0, bytes.as<const Bytef>().data(), member.size) != member.crc,
            "is damaged (its checksum does not match)");
  return bytes;
}

}  // namespace lockstep
