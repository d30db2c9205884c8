#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// A rule that renames modules or weights. It replaces one or more whole components of a dotted name. The nth
// `*` in `to` stands for the text that the nth `*` in `from` matched.
struct Rename {
  std::string from;
  std::string to;
};
using Renames = std::vector<Rename>;

// Scans the name once, and at each component applies the first rule that matches there. A tap's call and
// index suffixes ("#2", "[1]") are kept.
std::string renamed(const Renames& rules, std::string_view name);
// Renames the module or parameter in a tap's name. Outputs and inputs keep theirs.
std::string renamed_tap(const Renames& rules, std::string_view tap);

}  // namespace lockstep
