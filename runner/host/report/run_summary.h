#pragma once

#include <filesystem>
#include <string>

#include "results/run_record.h"
#include "terminal/style.h"

namespace lockstep {

// What `lockstep run` prints at its end: each case's matrix, all that was not a plain pass, and the totals.
// `program` is what the user calls lockstep, for the commands that it suggests.
std::string run_summary(const RunRecord& record, const std::filesystem::path& folder,
                        const std::string& program, const Style& style);

}  // namespace lockstep
