#pragma once

// The `bisect` step: finds a minimal set of tensor-parallel linears that must run dense (unsplit) for a
// diverged combination to pass.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "explain/rerunner.h"

namespace lockstep::explain {

using NameSet = std::vector<std::string>;
// Tests several sets at once, and returns for each whether it is sufficient.
using SetTest = std::function<std::vector<bool>(const std::vector<NameSet>&)>;

// Reduces the set `sufficient` to a subset that passes `test`, and that fails it with any one member removed.
// The empty set is assumed to fail. To save tests, it first drops the same module from all blocks, then whole
// blocks, then single names.
NameSet minimal_set(NameSet sufficient, const SetTest& test);

// Returns globs that match exactly the `chosen` names among `all`.
std::vector<std::string> globs_for(const NameSet& chosen, const NameSet& all);

struct BisectResult {
  // The number of linears that `tp` splits.
  int64_t candidates = 0;
  // The minimal set. Empty if the case diverges even with all linears dense; `persists` then says where.
  NameSet linears;
  std::vector<std::string> globs;
  std::optional<Divergence> persists;
};

// Returns the reason why bisection does not apply, or "" if it does.
std::string why_no_bisection(const Case& test_case, const Cell& cell);
// `derived` must diverge.
BisectResult bisect(Rerunner& rerunner, const DerivedCase& derived);

}  // namespace lockstep::explain
