#pragma once

#include <vector>

#include "results/changes.h"

namespace lockstep {

// Adds a shard's `environment` to that of the shards before it.
void merge_environment(const Json& shard, Json& merged);

// What differs between two runs' `environment`. What only one of them recorded is no change.
std::vector<EnvironmentChange> environment_changes(const Json& before, const Json& now);

}  // namespace lockstep
