#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// Reads one case file. Each override is "dotted.key=YAML", as given to --set.
// Throws InputError with all of the file's mistakes. Whether the case suits its model is check_case's job.
Case load_case(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

// Reads files and folders (every .yaml and .yml below, sorted), and refuses two cases of one name.
std::vector<Case> load_cases(const std::vector<std::filesystem::path>& paths,
                             const std::vector<std::string>& overrides = {});

}  // namespace lockstep
