#pragma once

#include <optional>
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

// A rule that joins several modules into one. Each name is matched as a Rename's `from` is.
struct FuseRule {
  std::string fused;
  std::vector<std::string> parts;
};
using FuseRules = std::vector<FuseRule>;

// Scans the name once, and at each component applies the first rule that matches there. A tap's call and
// index suffixes ("#2", "[1]") are kept.
std::string renamed(const Renames& rules, std::string_view name);
// Renames the module or parameter in a tap's name. Outputs and inputs keep theirs.
std::string renamed_tap(const Renames& rules, std::string_view tap);

// The name of a weight or tap that a rule joins with others.
struct FusedName {
  const FuseRule* rule = nullptr;
  std::string fused;
  // The names that are joined, and this one's place among them.
  std::vector<std::string> parts;
  size_t index = 0;
};
// Applies the first rule that has a part in `name`.
std::optional<FusedName> fused_name(const FuseRules& rules, std::string_view name);

}  // namespace lockstep
