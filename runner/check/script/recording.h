#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "compare/assembly.h"
#include "script/message_file.h"
#include "script/script_rank.h"

namespace lockstep {

// The folder that lockstep.record() wrote, with a file for each rank.
class RecordingFolder {
 public:
  // Throws InputError unless every rank's file is there and whole.
  explicit RecordingFolder(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  int ranks() const { return static_cast<int>(files_.size()); }
  bool is_jittered() const { return files_.front().header.at("jitter").get<bool>(); }
  // The interpreter and packages of rank 0.
  const Json& about() const { return files_.front().header.at("about"); }
  DType dtype() const;
  std::vector<std::string> left_out() const;

  struct Replayed {
    RunNotes notes;
    // Digests, by rank.
    std::vector<Json> weights;
    std::vector<Json> inputs;
  };
  // Hands over each tap with the pieces of all ranks. The parts of a result get the names that their keys
  // have in `reference`, which is empty for the reference itself.
  Replayed replay(const Layout& layout, const RunNotes& reference,
                  const std::function<void(const std::vector<RankPiece>&)>& add) const;

 private:
  struct File {
    std::filesystem::path path;
    Json header;
    Json end;
  };

  static File read_file(const std::filesystem::path& path);
  void check_ranks() const;

  std::filesystem::path folder_;
  std::vector<File> files_;
};

}  // namespace lockstep
