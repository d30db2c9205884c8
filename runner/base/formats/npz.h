#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "formats/zip.h"

namespace lockstep {

// What `numpy.savez` or `numpy.savez_compressed` wrote. Everything here throws InputError.
class NpzFile {
 public:
  explicit NpzFile(const std::filesystem::path& path);

  // In the order in which they were saved.
  const std::vector<std::string>& names() const { return names_; }
  // It may be a read-only view of the file. Any thread may call this.
  Array read(const std::string& name) const;

 private:
  MappedFile archive_;
  std::vector<std::string> names_;
  std::map<std::string, ZipMember> members_;
};

}  // namespace lockstep
