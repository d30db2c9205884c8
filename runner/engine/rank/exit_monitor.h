#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

#include "os/file_io.h"

namespace lockstep {

// A rank can't record its own SIGKILL, and a launcher ends all ranks alike once one has died. So each rank
// is the child of a small process that waits for it and journals how it died.
class ExitMonitor {
 public:
  // Forks, and returns in the child. It must come before MPI and before any thread.
  ExitMonitor();

  // From now on the child's death is written to `journal`, and MPI's shared memory is removed after it.
  void report_to(const std::filesystem::path& journal, int rank);

 private:
  FileDescriptor pipe_;
};

// LLVM's and Intel's OpenMP mark a process with a file in /dev/shm, to detect a second copy of themselves,
// and leave it behind if the process is killed.
void remove_openmp_mark(pid_t process);

std::string host_name();

}  // namespace lockstep
