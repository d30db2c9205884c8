#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "results/run_record.h"

namespace lockstep {

// Folders that lockstep.record() wrote. The last two may be empty.
struct RecordingPaths {
  std::filesystem::path reference;
  std::filesystem::path variant;
  std::filesystem::path jitter;
  std::filesystem::path oracle;
};

// Judges the variant in this process, and writes its activation files to the new run folder `out`.
// `overrides` are as for --set. Throws InputError.
RunRecord compare_recordings(const RecordingPaths& paths, const std::vector<std::string>& overrides,
                             const std::filesystem::path& out);

}  // namespace lockstep
