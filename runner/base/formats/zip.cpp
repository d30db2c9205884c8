#include "formats/zip.h"

#include <fmt/format.h>
#include <zip.h>

#include <algorithm>
#include <set>

#include "formats/stored_tensor.h"

namespace lockstep {

ZipArchive::ZipArchive(const std::filesystem::path& path) : file_(path) {
  // No CRC covers a member's name, so only its second copy can show damage. ZIP_CHECKCONS compares the two,
  // but it also rejects harmless deviations, such as padding after the archive.
  std::string ignored;
  Handle handle = try_open(ZIP_CHECKCONS, ignored);
  const bool is_consistent = handle != nullptr;
  if (!is_consistent) handle = take_handle();
  for (zip_int64_t index = 0; index < zip_get_num_entries(handle.get(), 0); ++index) {
    const char* name = zip_get_name(handle.get(), index, ZIP_FL_ENC_RAW);
    names_.emplace_back(name == nullptr ? "" : name);
  }
  if (!is_consistent) check_local_names();
  idle_handles_.push_back(std::move(handle));
}

ZipArchive::Handle ZipArchive::try_open(int flags, std::string& cause) const {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* source =
      zip_source_buffer_create(file_.contents().data(), file_.contents().size(), 0, &error);
  Handle handle(source == nullptr ? nullptr : zip_open_from_source(source, ZIP_RDONLY | flags, &error),
                zip_discard);
  if (!handle) {
    cause = zip_error_code_zip(&error) == ZIP_ER_NOZIP ? "no valid directory at its end"
                                                       : zip_error_strerror(&error);
    zip_source_free(source);
  }
  zip_error_fini(&error);
  return handle;
}

ZipArchive::Handle ZipArchive::take_handle() const {
  if (const std::scoped_lock lock(mutex_); !idle_handles_.empty()) {
    Handle handle = std::move(idle_handles_.back());
    idle_handles_.pop_back();
    return handle;
  }
  std::string cause;
  Handle handle = try_open(0, cause);
  if (!handle) file_.fail(fmt::format("the zip archive is damaged or truncated ({})", cause));
  return handle;
}

// Requires a local header for each name in the directory. libzip does not expose those, so this searches.
void ZipArchive::check_local_names() const {
  constexpr size_t kNameLengthOffset = 26;
  constexpr size_t kNameOffset = 30;
  std::set<std::string_view> missing(names_.begin(), names_.end());
  const std::string_view bytes = file_.contents();
  for (size_t at = 0; !missing.empty(); ++at) {
    at = bytes.find("PK\x03\x04", at);
    if (at == std::string_view::npos || at + kNameOffset > bytes.size())
      file_.fail("the zip archive is damaged (a member's name differs from its directory entry)");
    missing.erase(bytes.substr(at + kNameOffset, little_endian(bytes.substr(at + kNameLengthOffset, 2))));
  }
}

Array ZipArchive::read(size_t index) const {
  // Deflate's best compression ratio. It bounds the allocation below by the size of the file.
  constexpr uint64_t kMaxRatio = 1032;
  // libzip computes the CRC after each read, while a block of this size is still in the cache.
  constexpr uint64_t kBlockBytes = 256U << 10U;
  const auto fail = [&](const std::string& cause) {
    file_.fail(fmt::format("'{}' {}", names_.at(index), cause));
  };
  const auto fail_as_damaged = [&](const char* cause) { fail(fmt::format("is damaged ({})", cause)); };

  Handle handle = take_handle();
  zip_stat_t entry{};
  if (zip_stat_index(handle.get(), index, 0, &entry) != 0) fail_as_damaged(zip_strerror(handle.get()));
  if (entry.encryption_method != ZIP_EM_NONE) fail("is encrypted");
  const bool is_stored = entry.comp_method == ZIP_CM_STORE;
  if (!is_stored && entry.comp_method != ZIP_CM_DEFLATE) fail("is neither stored nor deflated");
  if (entry.size == 0) fail("is empty");
  if (entry.comp_size > file_.contents().size() ||
      (is_stored ? entry.size != entry.comp_size : entry.size / kMaxRatio > entry.comp_size)) {
    fail_as_damaged("its sizes are inconsistent");
  }

  Array bytes(DType::uint8, {static_cast<int64_t>(entry.size)});
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(zip_fopen_index(handle.get(), index, 0),
                                                           zip_fclose);
  if (!member) fail_as_damaged(zip_strerror(handle.get()));
  const auto read_block = [&](void* target, uint64_t size) {
    const zip_int64_t count = zip_fread(member.get(), target, size);
    if (count < 0) {
      const bool is_crc = zip_error_code_zip(zip_file_get_error(member.get())) == ZIP_ER_CRC;
      fail_as_damaged(is_crc ? "its checksum does not match" : zip_file_strerror(member.get()));
    }
    return static_cast<uint64_t>(count);
  };
  for (uint64_t done = 0; done < entry.size;) {
    const uint64_t count = read_block(bytes.bytes().data() + done, std::min(kBlockBytes, entry.size - done));
    if (count == 0) fail_as_damaged("it is shorter than its directory entry says");
    done += count;
  }
  // libzip verifies the CRC only when a read reaches the end.
  if (char extra = 0; read_block(&extra, 1) != 0)
    fail_as_damaged("it is longer than its directory entry says");

  member.reset();
  const std::scoped_lock lock(mutex_);
  idle_handles_.push_back(std::move(handle));
  return bytes;
}

}  // namespace lockstep
