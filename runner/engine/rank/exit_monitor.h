#pragma once

// Records in a journal why a rank failed or died.

#include <exception>
#include <filesystem>
#include <string>

#include "os/file_io.h"

namespace lockstep {

// A rank cannot record its own SIGKILL, and once one rank dies the launcher kills all the others. To tell
// which rank died first, and how, each rank runs as the child of a small monitor process that waits for it.
// The monitor also writes the rank's log, to limit its size, and removes what the rank and its descendants
// leave in /dev/shm.
class ExitMonitor {
 public:
  // As a journal, this stands for the output that the launcher collects.
  static constexpr const char* kStandardOutput = "-";

  // Forks, and returns only in the child. Call it before MPI_Init and before starting any thread. A death
  // before report_to() is recorded in `journal`, unless that is empty.
  ExitMonitor(const std::filesystem::path& journal, int rank);

  // If the child dies after this, the monitor records that in `journal` and removes MPI's shared memory. With
  // a `log`, stdout and stderr go there from now on. Throws std::system_error.
  void report_to(const std::filesystem::path& journal, int rank, const std::filesystem::path& log = {});

 private:
  FileDescriptor info_pipe_;
  FileDescriptor output_pipe_;
};

// Prints `error`, appends event::Failed to `journal`, and returns its one-line reason. Exits with
// kJournalUnwritable if the journal cannot be written.
std::string report_failure(const std::filesystem::path& journal, const std::exception& error);

}  // namespace lockstep
