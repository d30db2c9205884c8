#pragma once

// The `environment` object of run.json: versions, devices and numerics settings.

#include <vector>

#include "results/changes.h"

namespace lockstep {

Json to_json(const Numerics& numerics);

// Merges the environment of one shard into that of the shards before it.
void merge_environment(const Json& shard, Json& merged);

// Lists the differences between two runs' environments. It ignores keys that only one run recorded.
std::vector<EnvironmentChange> environment_changes(const Json& before, const Json& now);

}  // namespace lockstep
