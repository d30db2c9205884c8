#pragma once

#include <string>
#include <vector>

#include "results/saved_run.h"

namespace lockstep {

// What it takes to run again all that failed or was not run.
struct Rerun {
  std::vector<std::string> ids;
  // The cases' own files, so that a mended one counts; or, if one of those is gone, the run's copies.
  std::vector<std::string> case_files;
  // The copies have these written out.
  std::vector<std::string> overrides;
  bool uses_copies = false;
};

// `case_files` lacks a case that has neither file nor copy.
Rerun rerun_of(const SavedRun& saved);

// A shell command that runs one combination alone, from any folder.
std::string rerun_command(const std::string& program, const RunRecord::Origin& origin,
                          const std::string& case_name, const std::string& id);

}  // namespace lockstep
