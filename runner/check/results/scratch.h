#pragma once

#include <filesystem>

#include "results/run_paths.h"

namespace lockstep {

// Whether `file` is a link into the folder of a Scratch. Any other link is the user's, and so is what it
// leads to.
bool is_link_to_scratch(const std::filesystem::path& file);

// A run's own folder under --scratch, which goes with this object. Its name is noted in the run folder
// first, so that the run that resumes a killed one takes it over, or else removes it.
class Scratch {
 public:
  // `parent` is empty for a run without --scratch. Throws InputError if it cannot be written.
  Scratch(const std::filesystem::path& parent, const RunPaths& paths);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // Both are empty without --scratch.
  const std::filesystem::path& folder() const { return folder_; }
  // A file in it that no other host has unless it shares the folder, not even from an earlier attempt.
  const std::filesystem::path& token() const { return token_; }

 private:
  std::filesystem::path note_;
  std::filesystem::path folder_;
  std::filesystem::path token_;
};

}  // namespace lockstep
