#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "results/run_record.h"

namespace lockstep {

// An activation file of a run.
struct RunFile {
  std::string id;
  // Relative to the run folder, and empty if its run did not finish.
  std::filesystem::path file;
  // One that it serves.
  const CombinationRecord* combination = nullptr;
  // A twin's is not its combination's.
  DType dtype = DType::float32;
};

// Each finished reference once, those of float32 twins included. The record must outlive them.
std::vector<RunFile> reference_files(const RunRecord& record);
// Those, and then each twin and each combination that was not skipped.
std::vector<RunFile> compared_files(const RunRecord& record);

// Where the oracle of a finished run lies, if it has one.
std::filesystem::path oracle_file(const RunFile& run);

}  // namespace lockstep
