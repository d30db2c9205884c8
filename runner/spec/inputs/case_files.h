#pragma once

#include <filesystem>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// The files that a case's results depend on, besides the case itself: its checkpoint's config, index and
// shards, its inputs' files, and its Python files with the neighbours that they import. Sorted, each once.
// Throws InputError if the checkpoint is incomplete.
std::vector<std::filesystem::path> files_read_by(const Case& test_case);

}  // namespace lockstep
