#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "launch/launch_state.h"
#include "results/rank_protocol.h"
#include "results/run_paths.h"

namespace lockstep {

// "rank 1 on node7 was killed by signal 9 (SIGKILL)", for the first death, or "".
std::string describe_death(const LaunchState& state);

// `crashed`, for the run whose rank died first. The other runs in flight were bystanders.
std::optional<event::Ended> crash_in(const LaunchState& state, const RunPaths& paths);

// "; logs/rank-1.log ends: …" with the log's last few lines, from byte `from` and its last heading on.
std::string log_excerpt(const RunPaths& paths, const std::filesystem::path& log, uint64_t from = 0);

}  // namespace lockstep
