#pragma once

#include <string>
#include <utility>
#include <vector>

#include "results/run_record.h"

namespace lockstep {

// The figures of an approximate patch, each line with a short label. Empty for any other combination.
std::vector<std::pair<const char*, std::string>> approximation_lines(const CombinationRecord& record);

}  // namespace lockstep
