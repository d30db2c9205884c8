#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// Glob matching. `*` matches any sequence of characters, and every other character is literal.
bool glob_matches(std::string_view glob, std::string_view text);
bool any_glob_matches(const std::vector<std::string>& globs, std::string_view text);

}  // namespace lockstep
