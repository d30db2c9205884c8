#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cases/case.h"
#include "cases/draft.h"

namespace lockstep {

// Reads one case file. Each override is "dotted.key=YAML", as given to --set.
// Throws InputError with all of the file's mistakes. Whether the case suits its model is check_case's job.
Case load_case(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

// The same, with the mistakes returned.
Draft read_draft(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

// Reads files and folders (every .yaml and .yml below, sorted). Two cases of one name are a mistake.
std::vector<Draft> read_drafts(const std::vector<std::filesystem::path>& paths,
                               const std::vector<std::string>& overrides = {});
// The same, and throws InputError with the mistakes of all.
std::vector<Case> load_cases(const std::vector<std::filesystem::path>& paths,
                             const std::vector<std::string>& overrides = {});

}  // namespace lockstep
