#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/array.h"
#include "os/mapped_file.h"

struct zip;

namespace lockstep {

// Reads the stored and deflated members of a ZIP archive, with libzip. All errors are InputErrors.
class ZipArchive {
 public:
  explicit ZipArchive(const std::filesystem::path& path);

  const MappedFile& file() const { return file_; }
  // The member names, in archive order.
  const std::vector<std::string>& names() const { return names_; }
  // Returns the bytes of member `index` as uint8, verified against their CRC. Thread-safe.
  Array read(size_t index) const;

 private:
  using Handle = std::unique_ptr<zip, void (*)(zip*)>;

  // On failure, returns null and sets `cause`.
  Handle try_open(int flags, std::string& cause) const;
  Handle take_handle() const;
  void check_local_names() const;

  MappedFile file_;
  std::vector<std::string> names_;
  // A libzip handle serves one thread at a time, and opening one parses the whole directory. Reads therefore
  // share a pool of handles.
  mutable std::mutex mutex_;
  mutable std::vector<Handle> idle_handles_;
};

}  // namespace lockstep
