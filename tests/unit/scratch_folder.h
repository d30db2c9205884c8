#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "os/temp_folder.h"

namespace lockstep {

// A temporary folder for one test.
class ScratchFolder : public TempFolder {
 public:
  ScratchFolder() : TempFolder(std::filesystem::temp_directory_path(), "lockstep-test-") {}

  std::filesystem::path write(const std::string& name, const std::string& contents) const {
    std::filesystem::path file = path() / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << contents;
    return file;
  }
};

}  // namespace lockstep
