#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// "a, b, c and 57 more"
std::string first_few(const std::vector<std::string>& items);

// The one of `known` that `given` is likely a misspelling of.
std::optional<std::string> likely_meant(std::string_view given, const std::vector<std::string>& known);

// Like `suggestion`, for lists too long to print: "; did you mean 'x'?", or else `lead` and the first few.
std::string short_suggestion(std::string_view given, const std::vector<std::string>& known,
                             std::string_view lead);

}  // namespace lockstep
