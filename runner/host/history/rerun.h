#pragma once

// Repeats combinations of an earlier run: the selection for --rerun-failed, and the command for a single one.

#include <string>
#include <vector>

#include "results/saved_run.h"

namespace lockstep {

// The combinations that failed or were not run, and the case files that define them.
struct FailedCombinations {
  std::vector<std::string> ids;
  // The original files, so that a fix to a case takes effect. If any is missing, the run's resolved copies.
  std::vector<std::string> case_files;
  // The --set values. Empty with the copies, which already include them.
  std::vector<std::string> overrides;
  bool uses_copies = false;
};

// A case that has neither its file nor a copy is left out of `case_files`.
FailedCombinations failed_combinations(const SavedRun& saved);

// A shell command that runs one combination alone, from any folder.
std::string rerun_command(const std::string& program, const RunRecord::Origin& origin,
                          const std::string& case_name, const std::string& id);

}  // namespace lockstep
