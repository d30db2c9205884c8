#pragma once

#include <map>
#include <string>
#include <vector>

#include "cases/draft.h"
#include "cli/case_options.h"

namespace lockstep {

struct StressedDrafts {
  std::vector<Draft> drafts;
  // By case: what was varied, and what was left alone.
  std::map<std::string, std::string> accounts;
};

// Reads the cases, and gives the sound ones the variations that --stress asks for or --only names.
// Throws InputError if --stress finds nothing to vary in any of them.
StressedDrafts read_stressed_drafts(const CaseOptions& options);

}  // namespace lockstep
