#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "store/run_record.h"

namespace lockstep {

// An activation file of a run.
struct RunFile {
  std::string id;
  // Relative to the run folder.
  std::filesystem::path file;
  // One that it serves.
  const CombinationRecord* combination = nullptr;
};

// Each finished reference once, those of float32 twins included. The record must outlive them.
std::vector<RunFile> reference_files(const RunRecord& record);

}  // namespace lockstep
