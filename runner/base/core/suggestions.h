#pragma once

// "Did you mean" hints for error messages.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// The Levenshtein distance between two strings, ignoring letter case.
size_t edit_distance(std::string_view a, std::string_view b);

// The entry of `known` that `given` is probably a misspelling of, if any is close enough.
std::optional<std::string> likely_meant(std::string_view given, const std::vector<std::string>& known);

// Returns "; did you mean 'x'?", or "; expected one of a, b, c" if no entry is close. Empty if `known` is.
std::string suggestion(std::string_view given, const std::vector<std::string>& known);

// Like suggestion(), for long lists: if no entry is close, it returns `lead` and the first few entries.
std::string short_suggestion(std::string_view given, const std::vector<std::string>& known,
                             std::string_view lead);

// Abbreviates a list: "a, b, c and 57 more".
std::string first_few(const std::vector<std::string>& items);

}  // namespace lockstep
