#pragma once

#include <span>
#include <string>

#include "results/run_record.h"
#include "terminal/style.h"

namespace lockstep {

// A terminal table of one case's statuses, with a column for each layout. All seeds share a cell, and an axis
// with only one value moves to the heading.
std::string verdict_matrix(std::span<const CombinationRecord> combinations, const Style& style);

}  // namespace lockstep
