#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "explain/rerunner.h"

namespace lockstep::explain {

using NameSet = std::vector<std::string>;
// For each set, whether it is enough.
using SetTest = std::function<std::vector<bool>(const std::vector<NameSet>&)>;

// A part of `enough` that was tested and is enough, and that was tested without each of its members and is
// then not. The empty set is taken not to be. It drops whole kinds of module first, then whole blocks.
NameSet minimal_set(NameSet enough, const SetTest& test);

// Globs that match just `chosen` among `all`.
std::vector<std::string> globs_for(const NameSet& chosen, const NameSet& all);

struct Bisection {
  // Those that `tp` splits.
  int64_t candidates = 0;
  // Empty if it diverges even with all of them dense, and `persists` then says where.
  NameSet linears;
  std::vector<std::string> globs;
  std::optional<Divergence> persists;
};

// Why there is nothing to bisect, or "".
std::string why_no_bisection(const Case& test_case, const Cell& cell);
// The draft must diverge.
Bisection bisect(Rerunner& lab, const DerivedCase& draft);

}  // namespace lockstep::explain
