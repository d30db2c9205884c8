#pragma once

#include <filesystem>

#include "os/file_io.h"
#include "plan/plan.h"
#include "results/fingerprints.h"
#include "results/run_paths.h"

namespace lockstep {

// A run folder that this process alone may write to, for as long as this object lives.
class RunFolder {
 public:
  // Makes the folder and stores the plan's cases in it. Throws InputError, and harms nothing, if it cannot
  // be written, is in use, or holds a run, unless `resume` is set and that run has the same fingerprints.
  RunFolder(const std::filesystem::path& root, const Plan& plan, const Fingerprints& fingerprints,
            bool resume);

  const RunPaths& paths() const { return paths_; }
  // A launcher inherits this lock, so that a resumed run can wait for the ranks of a killed one to go.
  int launch_lock() const { return launch_lock_.get(); }

  // What killed ranks were writing. No rank may be running.
  void remove_partial_files() const;
  // The same for one run, while others may be running. It does not throw.
  void remove_partial_file(const Run& run) const;
  // Takes back all that was made for a new run. A resumed run is left as it is.
  void discard() const;

 private:
  void claim(const Plan& plan, const Fingerprints& fingerprints, bool resume);

  RunPaths paths_;
  // The outermost folder that had to be made, if any.
  std::filesystem::path made_;
  bool is_new_ = false;
  FileDescriptor supervisor_lock_;
  FileDescriptor launch_lock_;
};

// A path in `parent`, named after the present time and this process.
std::filesystem::path dated_folder(const std::filesystem::path& parent);

}  // namespace lockstep
