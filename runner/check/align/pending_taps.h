#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "compare/assembly.h"
#include "os/file_io.h"

namespace lockstep {

// The taps that wait for other calls of their module, or for other ranks, in the order of their arrival.
// Their values can be moved to a temporary file.
class PendingTaps {
 public:
  // The pieces of one call.
  struct Tap {
    std::vector<RankPiece> pieces;
    // Where each piece's values are in the file. Empty while they are in memory.
    std::vector<int64_t> offsets;
    bool is_settled = false;

    const TapPiece& first() const { return pieces.front().piece; }
  };

  // All waiting calls of a module, for one of its results.
  struct Module {
    std::map<int, Tap*> calls;
    size_t bytes = 0;
    // Its bytes when all its calls last failed to align together.
    size_t bytes_tried = 0;
  };

  // The file is made in `folder` when it is first needed, and has no name.
  explicit PendingTaps(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void add(const std::vector<RankPiece>& pieces);
  std::list<Tap>& taps() { return taps_; }
  Module& module_of(const Tap& tap) { return modules_.at(key_of(tap.first())); }
  // There must be one.
  Tap& oldest_in_memory() { return *in_memory_.front(); }
  size_t bytes_in_memory() const { return bytes_in_memory_; }

  // These throw std::system_error.
  std::vector<RankPiece> load(const Tap& tap) const;
  // Frees the memory of oldest_in_memory(): drops it if it is settled, and otherwise moves it to the file.
  void release_oldest();
  void clear();

 private:
  using Key = std::tuple<int64_t, int64_t, std::string>;
  static Key key_of(const TapPiece& piece);
  void write(Tap& tap);

  std::filesystem::path folder_;
  FileDescriptor file_;
  int64_t file_size_ = 0;
  std::list<Tap> taps_;
  std::list<Tap*> in_memory_;
  size_t bytes_in_memory_ = 0;
  std::map<Key, Module> modules_;
};

}  // namespace lockstep
