#pragma once

#include <string>

#include "results/run_record.h"

namespace lockstep {

// The combination that a user means by `id`: the one with that id, or else the only one that it matches
// as a glob, or else the only one that has it as a part. Throws InputError with the nearest ids.
const CombinationRecord& find_combination(const RunRecord& run, const std::string& id);

}  // namespace lockstep
