#pragma once

// Formats ranges of tokens, channels or keys for explain's messages.

#include <string>
#include <string_view>
#include <vector>

#include "core/shape.h"

namespace lockstep::explain {

// "0-7, 12". A long list ends in "...".
std::string format_ranges(const std::vector<Range>& ranges);
// "token 3", "tokens 0-7, 12".
std::string format_named_ranges(std::string_view noun, const std::vector<Range>& ranges);
// `indices` must be sorted.
std::vector<Range> as_ranges(const std::vector<int64_t>& indices);

}  // namespace lockstep::explain
