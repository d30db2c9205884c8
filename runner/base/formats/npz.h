#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "formats/stored_tensor.h"
#include "formats/zip.h"

namespace lockstep {

// Reads a file written by `numpy.savez` or `numpy.savez_compressed`. All errors are InputErrors.
class NpzFile {
 public:
  explicit NpzFile(const std::filesystem::path& path);

  // The array names, in the order in which they were saved.
  const std::vector<std::string>& names() const { return names_; }
  // Both read the whole array into memory, and are thread-safe.
  StoredTensor open(const std::string& name) const;
  Array read(const std::string& name) const { return open(name).view(); }

 private:
  ZipArchive archive_;
  std::vector<std::string> names_;
  std::map<std::string, size_t> member_indices_;
};

}  // namespace lockstep
