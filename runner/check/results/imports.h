#pragma once

// Records the Python code that a run has used, so that --resume can tell whether it has changed.
//
// Only a worker knows what a model imports, so this is not known when the run begins, and is not part of its
// Fingerprints. Each rank appends to a file of its own before it records an outcome. Every outcome in the
// journal is therefore covered, however the run ended.

#include <filesystem>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/json.h"
#include "plan/plan.h"
#include "results/run_paths.h"

namespace lockstep {

class ImportRecorder {
 public:
  explicit ImportRecorder(std::filesystem::path file) : file_(std::move(file)) {}

  // `imports` is a worker's report: an object that has absolute paths as keys. A value is true if the file
  // was modified after the worker had read it. A path need not exist. Throws std::system_error.
  void add(const Json& imports);

 private:
  std::filesystem::path file_;
  std::set<std::string> lines_;
};

// Records what decides where imports are found: the interpreters and PYTHONPATH. Call it for a new run.
void record_python_environment(const RunPaths& paths, const Plan& plan);

// Returns the names of the recorded files and settings that are different now.
std::vector<std::string> changed_imports(const RunPaths& paths, const Plan& plan);

}  // namespace lockstep
