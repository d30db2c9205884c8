#pragma once

#include <filesystem>
#include <vector>

#include "results/run_record.h"

namespace lockstep {

// A run read from disk. The shards of one sweep are merged into a single record.
struct SavedRun {
  // The record's paths are relative to this.
  std::filesystem::path folder;
  RunRecord record;
  // The folders that were merged, if any.
  std::vector<std::filesystem::path> shards;
};

// Takes a run folder, its run.json, or a folder of shards, which it merges in memory.
// Throws InputError.
SavedRun load_run(const std::filesystem::path& path);

// Returns the run folder, possibly a shard's, that holds the activation file `file` of `saved`.
inline std::filesystem::path run_folder_of(const SavedRun& saved, const std::filesystem::path& file) {
  return saved.folder / file.parent_path().parent_path();
}

}  // namespace lockstep
