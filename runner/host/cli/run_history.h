#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/case_options.h"
#include "results/run_paths.h"
#include "results/saved_run.h"

// The parts of `lockstep run` that read earlier runs (--rerun-failed, --baseline) or write data for later
// commands. They may throw InputError.
namespace lockstep {

// Selects the combinations that failed or were not run in the run at `folder`. If there are none, prints a
// message and returns false.
bool select_failed(const std::string& folder, CaseOptions& options, std::string& device);

// Returns nothing if `folder` is "". `out` is the new run's folder.
std::optional<SavedRun> load_baseline(const std::string& folder, const std::filesystem::path& out);

// Records the case files and options that are needed to repeat the run, including unselected cases.
RunRecord::Origin origin_of(const Plan& plan, const CaseOptions& options, const std::string& device,
                            const RunPaths& run);

// A shell command that runs one combination alone, from any folder.
std::string rerun_command(const std::string& program, const RunRecord::Origin& origin,
                          const std::string& case_name, const std::string& id);

// Records all combinations of the sweep in a shard's folder, so that a merge can list the missing ones.
void write_whole_sweep(const std::filesystem::path& folder, const Selection::Shard& shard, const Plan& plan,
                       const CaseOptions& options, const RunRecord::Origin& origin,
                       const std::string& program);

// Returns `changes` for run.json. If the run `is_part` of a sweep, combinations that it did not select are
// not listed as gone.
Json changes_json(const SavedRun& baseline, const SavedRun& current, const Plan& plan, bool is_part);

}  // namespace lockstep
