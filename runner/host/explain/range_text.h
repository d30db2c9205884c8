#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/shape.h"

namespace lockstep::explain {

// "0-7, 12", and "..." after the first few.
std::string listed(const std::vector<Range>& ranges);
// "token 3", "tokens 0-7, 12".
std::string numbered(std::string_view noun, const std::vector<Range>& ranges);
// `indices` is sorted.
std::vector<Range> as_ranges(const std::vector<int64_t>& indices);

// The same module in every block: "blocks.*.mlp.0" for "blocks.3.mlp.0". Only the first number counts.
std::string in_any_block(std::string_view tap);

}  // namespace lockstep::explain
