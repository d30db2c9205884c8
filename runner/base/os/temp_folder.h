#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

// A temporary folder that is removed, with its contents, when this object is destroyed.
class TempFolder {
 public:
  // Creates `parent`/`prefix`XXXXXX, and `parent` if it is missing. Throws std::system_error.
  TempFolder(const std::filesystem::path& parent, const std::string& prefix);
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  // An absolute path.
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace lockstep
