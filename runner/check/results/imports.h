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
#include "results/fingerprints.h"
#include "results/run_paths.h"

namespace lockstep {

class ImportRecorder {
 public:
  explicit ImportRecorder(std::filesystem::path file) : file_(std::move(file)) {}

  // `imports` is a worker's report: an object that has absolute paths as keys. A value is true if the file
  // was modified after the worker had read it. A path need not exist. Under --cache it also has the
  // other names of dependency_fingerprint(), which are returned but not recorded. Throws std::system_error.
  Fingerprints add(const Json& imports);

 private:
  std::filesystem::path file_;
  std::set<std::string> lines_;
};

// `name` is a file's path; that path after "read:", or after "mapped:" for a library; "listed:" and a folder;
// "variable:" and its name; "variables:" for all; or "folder:" for the working directory.
std::string dependency_fingerprint(const std::string& name);
// A name that has two fingerprints gets one that matches nothing.
void merge_dependencies(const Fingerprints& more, Fingerprints& all);

// The interpreters and PYTHONPATH.
Fingerprints python_environment(const std::vector<const Case*>& cases);
// Records what decides where imports are found: the interpreters and PYTHONPATH. Call it for a new run.
void record_python_environment(const RunPaths& paths, const Plan& plan);

// Returns the names of the recorded files and settings that are different now.
std::vector<std::string> changed_imports(const RunPaths& paths, const Plan& plan);

}  // namespace lockstep
