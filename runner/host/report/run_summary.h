#pragma once

#include <filesystem>
#include <string>

#include "results/run_record.h"
#include "terminal/style.h"

namespace lockstep {

// The text at the end of `lockstep run`: each case's matrix, what its passes rest on, every result that is
// not a plain pass, the totals, and any changes since the baseline. `program` is the program's name in
// suggested commands.
std::string run_summary(const RunRecord& record, const std::filesystem::path& folder,
                        const std::string& program, const Style& style);

}  // namespace lockstep
