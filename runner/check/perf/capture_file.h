#pragma once

#include <filesystem>
#include <vector>

#include "perf/benchmark_target.h"
#include "perf/request.h"

namespace lockstep {

// What a capture is of: the model, its config, the cell and the baseline's patch, and a hash of `batch`.
Json capture_identity(const Case& test_case, const BenchmarkRequest& request, const Batch& batch);

// An HDF5 file with /modules/<i>/inputs/<k> and /modules/<i>/outputs/<k>. It appears whole or not at all.
// Throws std::runtime_error.
void write_capture(const std::filesystem::path& file, const Json& identity,
                   const std::vector<ModuleCall>& calls);

// Throws InputError if the file is damaged, is no capture, or has another identity.
std::vector<ModuleCall> read_capture(const std::filesystem::path& file, const Json& identity);

}  // namespace lockstep
