#pragma once

#include <span>
#include <string>

#include "results/run_record.h"
#include "terminal/style.h"

namespace lockstep {

// One case's statuses, with a column for each layout. Seeds share a cell, and an axis with only one value
// moves to the heading.
std::string verdict_matrix(std::span<const CombinationRecord> combinations, const Style& style);

}  // namespace lockstep
