#pragma once

#include <string>
#include <vector>

#include "results/run_record.h"

namespace lockstep {

// Combinations of one case that came out alike. The first speaks for the others.
struct AlikeResults {
  std::vector<const CombinationRecord*> members;

  const CombinationRecord& first() const { return *members.front(); }
  Status status() const { return first().verdict.status; }
};

// All that was not a plain pass, in the order of Status. The findings point into `record`.
std::vector<AlikeResults> findings_of(const RunRecord& record);

// "unaligned: a, b and 3 more; missing: c", or "" if every tap was compared.
std::string uncompared_taps(const Verdict& verdict);

}  // namespace lockstep
