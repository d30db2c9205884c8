#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/subcommand.h"
#include "plan/plan.h"

namespace lockstep {

// The flags that `run` and `plan` share.
struct CaseOptions {
  std::vector<std::string> paths;
  std::vector<std::string> overrides;
  std::vector<std::string> only;
  std::vector<std::string> tags;
  // "I/N", or "".
  std::string shard;
  std::optional<int> ranks;
  bool skip_wide = false;
  // The number of stress variations to add to each case.
  std::optional<int> stress;
};

std::vector<Argument> case_arguments(CaseOptions& options);

// Parses "I/N". Returns nullopt for "", and throws InputError for invalid text.
std::optional<Selection::Shard> parse_shard(const std::string& text);

// Returns --ranks, or else the size of an outer launcher's job or of the allocation. Returns nullopt if there
// is no limit.
std::optional<int> available_ranks(const CaseOptions& options);

// Loads the cases, selects combinations, and checks the selected cases against their models. Throws
// InputError with each case's syntax errors or, if it has none, its model errors.
Plan load_plan(const CaseOptions& options);

}  // namespace lockstep
