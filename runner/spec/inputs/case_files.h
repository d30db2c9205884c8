#pragma once

#include <filesystem>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// Lists the files that a case's results depend on, apart from the case file: the checkpoint's config, index
// and shards, the input files, and the Python files with the local modules that they import. The list is
// sorted and has no duplicates. Throws InputError if the checkpoint is incomplete.
std::vector<std::filesystem::path> files_read_by(const Case& test_case);

}  // namespace lockstep
