#pragma once

#include <array>
#include <filesystem>
#include <list>
#include <memory>
#include <set>

#include "compare/comparison.h"

namespace lockstep {

// Opens the files of references and oracles. Many variants in a row are compared with the same few, so the
// latest files stay open, and their small taps stay in memory.
class StoredRuns {
 public:
  // A temporary file does not stay open, as it would keep its disk space after it is removed.
  std::shared_ptr<StoredTaps> open(const std::filesystem::path& file, bool is_temporary = false);

  // The offsets of the tensors whose checksums were right, in one state of a file.
  struct Verified {
    // The device, the inode, the size and the time of the last change.
    std::array<int64_t, 5> file{};
    std::set<uint64_t> offsets;
  };

 private:
  // The most recently used first.
  std::list<std::pair<std::filesystem::path, std::shared_ptr<Verified>>> verified_;
  std::list<std::pair<std::filesystem::path, std::shared_ptr<StoredTaps>>> kept_;
};

}  // namespace lockstep
