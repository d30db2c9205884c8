#pragma once

// Records in a journal why a rank failed or died.

#include <sys/types.h>

#include <exception>
#include <filesystem>
#include <string>

#include "os/file_io.h"

namespace lockstep {

// A rank cannot record its own SIGKILL, and once one rank dies the launcher kills all the others. To tell
// which rank died first, and how, each rank runs as the child of a small monitor process that waits for it.
class ExitMonitor {
 public:
  // Forks, and returns only in the child. Call it before MPI_Init and before starting any thread.
  ExitMonitor();

  // If the child dies after this, the monitor records that in `journal` and removes MPI's shared memory.
  void report_to(const std::filesystem::path& journal, int rank);

 private:
  FileDescriptor pipe_;
};

// Prints `error`, appends event::Failed to `journal`, and returns its one-line reason. Exits with
// kJournalUnwritable if the journal cannot be written.
std::string report_failure(const std::filesystem::path& journal, const std::exception& error);

// LLVM's and Intel's OpenMP create a file in /dev/shm for each process, to detect a second copy of the
// library. The file is left behind if the process is killed.
void remove_openmp_mark(pid_t process);

}  // namespace lockstep
