// Reads and writes the HDF5 files of `gate --save-capture` and `--capture`: modules' inputs and outputs.
#pragma once

#include <filesystem>
#include <vector>

#include "perf/benchmark_target.h"
#include "perf/request.h"

namespace lockstep {

// Identifies a capture by the model, its config, the cell, the baseline's patch and a hash of `batch`.
Json capture_identity(const Case& test_case, const BenchmarkRequest& request, const Batch& batch);

// Writes /modules/<i>/inputs/<k> and /modules/<i>/outputs/<k>, atomically. Throws std::runtime_error.
void write_capture(const std::filesystem::path& file, const Json& identity,
                   const std::vector<ModuleCall>& calls);

// Throws InputError if the file is damaged, is not a capture, or has a different identity.
std::vector<ModuleCall> read_capture(const std::filesystem::path& file, const Json& identity);

}  // namespace lockstep
