#pragma once

// Lists the activation files that a run.json refers to.

#include <filesystem>
#include <string>
#include <vector>

#include "results/run_record.h"

namespace lockstep {

struct RunFile {
  std::string id;
  // Relative to the run folder, and empty if its run did not finish.
  std::filesystem::path file;
  // One of the combinations that use this file.
  const CombinationRecord* combination = nullptr;
  // For a twin, this differs from the combination's dtype.
  DType dtype = DType::float32;
};

// Returns each finished reference once, including those of float32 twins. `record` must outlive the result.
std::vector<RunFile> reference_files(const RunRecord& record);
// Returns the references, and then each twin and each combination that was not skipped.
std::vector<RunFile> compared_files(const RunRecord& record);

// The path of a finished run's oracle. The file exists only if the run has an oracle.
std::filesystem::path oracle_file(const RunFile& run);

}  // namespace lockstep
