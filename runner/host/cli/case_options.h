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
  // How many variations of its dims each case gets.
  std::optional<int> stress;
};

std::vector<Argument> case_arguments(CaseOptions& options);

// Throws InputError.
std::optional<Selection::Shard> parse_shard(const std::string& text);

// --ranks, or else those of an outer launcher or the allocation. Nothing if the run may take all it needs.
std::optional<int> available_ranks(const CaseOptions& options);

// Loads the cases, selects combinations, and holds the selected cases against their models.
// Throws InputError with every mistake.
Plan load_plan(const CaseOptions& options);

}  // namespace lockstep
