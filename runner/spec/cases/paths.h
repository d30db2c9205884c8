#pragma once

// Environment variables and relative paths in a case file.

#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>

namespace lockstep {

// Thrown for an environment variable that is unset or empty.
struct UnsetVariable : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// Expands ${VAR} and ${VAR:-default}; "$${" is a literal "${". Throws std::invalid_argument with the cause.
std::string expand_variables(std::string_view text);
// Escapes `text` so that expand_variables() returns it unchanged.
std::string escape_variables(std::string_view text);

// Expands "~/" and variables, and makes the path absolute, relative to `folder`. Throws std::invalid_argument
// with the cause.
std::filesystem::path resolve_path(const std::string& written, const std::filesystem::path& folder);

}  // namespace lockstep
