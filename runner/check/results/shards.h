#pragma once

#include <filesystem>
#include <vector>

#include "plan/plan.h"
#include "results/saved_run.h"

namespace lockstep {

// "shard-0-of-4"
std::string shard_name(const Selection::Shard& shard);
bool is_shard_folder(const std::filesystem::path& folder);
// Those directly in `folder`, sorted.
std::vector<std::filesystem::path> shard_folders(const std::filesystem::path& folder);

// Notes in a shard's folder what the whole sweep is, so that a merge knows what the other shards owe.
// `whole` has every combination, with its `rerun` command, and `cases` has their cases.
void write_sweep(const std::filesystem::path& folder, const Selection::Shard& shard, const RunRecord& whole,
                 const std::vector<const Case*>& cases);

// One record, with paths relative to `folder`. What a missing or unfinished shard owes is `not_run`, and
// `stopped` names that shard. Throws InputError for a duplicated shard, or shards of different sweeps.
SavedRun merge_shards(const std::vector<std::filesystem::path>& shards, const std::filesystem::path& folder);

}  // namespace lockstep
