#pragma once

// A log for a child's output that is kept in memory, so that it needs no writable folder.

#include <sys/mman.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>

#include "os/file_io.h"

namespace lockstep {

class MemoryLog {
 public:
  MemoryLog() : file_(memfd_create("lockstep-output", MFD_CLOEXEC)) {
    if (file_.get() < 0)
      throw std::system_error(errno, std::generic_category(), "cannot store the ranks' output");
  }

  std::filesystem::path path() const { return "/proc/self/fd/" + std::to_string(file_.get()); }

 private:
  FileDescriptor file_;
};

}  // namespace lockstep
