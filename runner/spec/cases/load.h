#pragma once

// Loads case files and checks their syntax: the YAML, the keys and their values. plan/check_case.h then
// checks a loaded case against its model.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// Loads one case file. Each override is "dotted.key=YAML", as given to --set.
// Throws InputError with all of the file's syntax errors.
Case load_case(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

// Loads files and folders (every .yaml and .yml file below, sorted). Two cases with the same name are an
// error. Throws InputError with the syntax errors of all files.
std::vector<Case> load_cases(const std::vector<std::filesystem::path>& paths,
                             const std::vector<std::string>& overrides = {});

// The result of reading one case file.
struct CaseFile {
  // Set if there are no errors. Also set if the only errors are unset environment variables: such a case
  // cannot run, but its tags and ids are known, so a selection can leave it out.
  std::optional<Case> test_case;
  // In line order.
  std::vector<Diagnostic> errors;
};

// Like load_case(), but returns the errors instead of throwing them.
CaseFile read_case_file(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

// Like load_cases(), but returns each file's errors instead of throwing them.
std::vector<CaseFile> read_case_files(const std::vector<std::filesystem::path>& paths,
                                      const std::vector<std::string>& overrides = {});

}  // namespace lockstep
