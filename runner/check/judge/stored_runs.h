#pragma once

#include <filesystem>
#include <list>
#include <memory>

#include "compare/comparison.h"

namespace lockstep {

// Opens the files of references and oracles. Many variants in a row are compared with the same few, so the
// latest files stay open, and their small taps stay in memory.
class StoredRuns {
 public:
  std::shared_ptr<StoredTaps> open(const std::filesystem::path& file);

 private:
  // The most recently used first.
  std::list<std::pair<std::filesystem::path, std::shared_ptr<StoredTaps>>> kept_;
};

}  // namespace lockstep
