#pragma once

#include <filesystem>

#include "os/file_io.h"
#include "plan/plan.h"
#include "results/fingerprints.h"
#include "results/run_paths.h"

namespace lockstep {

// Creates or reopens a run folder, and holds an exclusive lock on it until this object is destroyed.
class RunFolder {
 public:
  // Stores the plan's cases in the folder. Throws InputError, and changes nothing, if the folder is
  // unwritable, is in use, or already holds a run. `resume` accepts a run whose fingerprints and imports
  // are unchanged.
  RunFolder(const std::filesystem::path& root, const Plan& plan, const Fingerprints& fingerprints,
            bool resume);

  const RunPaths& paths() const { return paths_; }
  // A launcher inherits this lock, so that a resumed run can wait for the ranks of a killed one to exit.
  int launch_lock() const { return launch_lock_.get(); }

  // Removes the unfinished file that a killed rank left for `run`. It does not throw.
  void remove_partial_file(const Run& run) const;
  // Removes everything that was created for a new run. A resumed run is left unchanged.
  void discard() const;

 private:
  void claim(const Plan& plan, const Fingerprints& fingerprints, bool resume);

  RunPaths paths_;
  // The outermost folder that was created, if any.
  std::filesystem::path created_;
  bool is_new_ = false;
  FileDescriptor supervisor_lock_;
  FileDescriptor launch_lock_;
};

// Returns a path in `parent`, named after the current time and the process id.
std::filesystem::path dated_folder(const std::filesystem::path& parent);

}  // namespace lockstep
