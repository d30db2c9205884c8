#pragma once

#include <filesystem>

#include "results/run_paths.h"

namespace lockstep {

// True if `file` is a link into a Scratch folder. Any other link, and its target, belongs to the user.
bool is_link_to_scratch(const std::filesystem::path& file);

// A private folder under --scratch, which is removed when this object is destroyed. Its path is first
// recorded in the run folder, so that --resume can reuse or remove it after the process was killed.
class Scratch {
 public:
  // `parent` is empty for a run without --scratch. Throws InputError if it cannot be written.
  Scratch(const std::filesystem::path& parent, const RunPaths& paths);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // Both are empty without --scratch.
  const std::filesystem::path& folder() const { return folder_; }
  // A file with a new random name for each attempt. A host that sees it shares the scratch folder.
  const std::filesystem::path& token() const { return token_; }

 private:
  std::filesystem::path note_;
  std::filesystem::path folder_;
  std::filesystem::path token_;
};

}  // namespace lockstep
