#pragma once

#include <string>

#include "results/run_record.h"

namespace lockstep {

// Finds the combination that the user means by `id`. It tries an exact match, then a glob, then a substring.
// Throws InputError, listing the candidates, unless exactly one combination matches.
const CombinationRecord& find_combination(const RunRecord& run, const std::string& id);

}  // namespace lockstep
