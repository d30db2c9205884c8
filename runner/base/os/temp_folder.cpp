#include "os/temp_folder.h"

#include <cstdlib>
#include <system_error>

#include "os/file_io.h"

namespace lockstep {

TempFolder::TempFolder(const std::filesystem::path& parent, const std::string& prefix) {
  make_folder(parent);
  std::string pattern = std::filesystem::absolute(parent / (prefix + "XXXXXX")).string();
  if (mkdtemp(pattern.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(), "cannot make a folder in " + parent.string());
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace lockstep
