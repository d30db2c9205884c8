#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>

namespace lockstep {

// The environment lacks a variable, or has it empty.
struct UnsetVariable : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// Expands ${VAR} and ${VAR:-default}; "$${" is a literal "${". Throws std::invalid_argument with the cause.
std::string expand_variables(std::string_view text);
// What expands to `text`.
std::string escape_variables(std::string_view text);

// A path as a case wrote it, made absolute. Throws std::invalid_argument with the cause.
std::filesystem::path resolve_path(const std::string& written, const std::filesystem::path& folder);

}  // namespace lockstep
