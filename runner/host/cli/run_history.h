#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/case_options.h"
#include "results/saved_run.h"

// The parts of `lockstep run` that read earlier runs (--rerun-failed, --baseline) or write data for later
// commands. All of these throw InputError.
namespace lockstep {

// Selects the combinations that failed or were not run in the run at `folder`. If there are none, prints a
// message and returns false.
bool select_failed(const std::string& folder, CaseOptions& options, std::string& device);

// Returns nothing if `folder` is "". `out` is the new run's folder.
std::optional<SavedRun> load_baseline(const std::string& folder, const std::filesystem::path& out);

// Records the case files and options that are needed to repeat the run, including unselected cases.
RunRecord::Origin origin_of(const Plan& plan, const CaseOptions& options, const std::string& device);

// If the run is a shard, records all combinations of the sweep, so that a merge can list the missing ones.
void write_sweep_if_shard(const std::filesystem::path& folder, const Plan& plan, const CaseOptions& options,
                          const RunRecord::Origin& origin, const std::string& program);

// Returns `changes` for run.json. If the run `is_part` of a sweep, combinations that it did not select are
// not listed as gone.
Json changes_json(const SavedRun& baseline, const SavedRun& current, const Plan& plan, bool is_part);

}  // namespace lockstep
