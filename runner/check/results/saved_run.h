#pragma once

#include <filesystem>
#include <vector>

#include "results/run_record.h"

namespace lockstep {

// A run, or the shards of one as if they were a run.
struct SavedRun {
  // The record's paths are relative to this.
  std::filesystem::path folder;
  RunRecord record;
  // The folders that were merged, if any.
  std::vector<std::filesystem::path> shards;
};

// Takes a run folder, its run.json, or a folder of shards, which it merges anew without writing anything.
// Throws InputError.
SavedRun load_run(const std::filesystem::path& path);

// The folder that has the cases and the journal behind an activation file of `saved`: it may be a shard's.
inline std::filesystem::path home_of(const SavedRun& saved, const std::filesystem::path& file) {
  return saved.folder / file.parent_path().parent_path();
}

}  // namespace lockstep
