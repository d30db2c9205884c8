#pragma once

// Finds the repeated block that a tap or module belongs to. The first number in its path is the block index.

#include <string>
#include <string_view>

namespace lockstep::explain {

// A glob for the same module in every block: "blocks.*.mlp.0" for "blocks.3.mlp.0".
std::string in_any_block(std::string_view tap);
// "blocks.3" for "blocks.3.mlp.0", or "" outside any block.
std::string block_of(std::string_view tap);

}  // namespace lockstep::explain
