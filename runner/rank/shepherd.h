#pragma once

#include <filesystem>
#include <string>

#include "store/file_io.h"

namespace lockstep {

// A rank can't record its own SIGKILL, and a launcher ends all ranks alike once one has died. So each rank
// is the child of a small process that waits for it and journals how it died.
class Shepherd {
 public:
  // Forks, and returns in the child. It must come before MPI and before any thread.
  Shepherd();

  // From now on the child's death is written to `journal`.
  void report_to(const std::filesystem::path& journal, int rank);

 private:
  FileDescriptor pipe_;
};

std::string host_name();

}  // namespace lockstep
