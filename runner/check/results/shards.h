#pragma once

// --shard splits a sweep into parts, each with its own run folder. These functions find and merge them.

#include <filesystem>
#include <vector>

#include "plan/plan.h"
#include "results/saved_run.h"

namespace lockstep {

// Returns a name such as "shard-0-of-4".
std::string shard_name(const Selection::Shard& shard);
bool is_shard_folder(const std::filesystem::path& folder);
// Returns the shard folders directly inside `folder`, sorted.
std::vector<std::filesystem::path> shard_folders(const std::filesystem::path& folder);

// Records the whole sweep in a shard's folder, so that a merge can tell which combinations are missing.
// `whole` has every combination, with its `rerun` command, and `cases` has their cases.
void write_sweep(const std::filesystem::path& folder, const Selection::Shard& shard, const RunRecord& whole,
                 const std::vector<const Case*>& cases);

// Merges shards into one record, with paths relative to `folder`. The combinations of a missing or unfinished
// shard are `not_run`, and `stopped` names that shard. Throws InputError for a duplicated shard, or for
// shards of different sweeps.
SavedRun merge_shards(const std::vector<std::filesystem::path>& shards, const std::filesystem::path& folder);

}  // namespace lockstep
