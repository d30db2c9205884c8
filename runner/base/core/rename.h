#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// Replaces a run of whole parts of a dotted name. Each `*` in `to` takes what its fellow in `from` matched.
struct Rename {
  std::string from;
  std::string to;
};
using Renames = std::vector<Rename>;

// Goes through the name once, and at each part applies the first rule that matches there. A tap's call
// and position ("#2", "[1]") stay.
std::string renamed(const Renames& rules, std::string_view name);

}  // namespace lockstep
