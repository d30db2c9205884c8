#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/case_options.h"
#include "results/saved_run.h"

// What `lockstep run` takes from earlier runs, and leaves for later ones. All of these throw InputError.
namespace lockstep {

// Narrows the options to what failed in the run `folder`. If that is nothing, it says so and returns false.
bool select_failed(const std::string& folder, CaseOptions& options, std::string& device);

// Nothing for "". `out` is where the new run goes.
std::optional<SavedRun> load_baseline(const std::string& folder, const std::filesystem::path& out);

// For all of the plan's cases, selected or not.
RunRecord::Origin origin_of(const Plan& plan, const CaseOptions& options, const std::string& device);

// Does nothing unless the run is a shard.
void note_sweep(const std::filesystem::path& folder, const Plan& plan, const CaseOptions& options,
                const RunRecord::Origin& origin, const std::string& program);

// run.json's `changes`. In a part of a sweep, what the cases still have is not gone.
Json changes_json(const SavedRun& baseline, const SavedRun& tonight, const Plan& plan, bool is_part);

}  // namespace lockstep
