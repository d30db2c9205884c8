#pragma once

#include "cases/case.h"

namespace lockstep {

// Returns the case that the reference and the oracle run: its model is `reference.model`, and its matrix has
// only the reference's patch and layout. Call it only if `reference.model` is set.
Case reference_case(const Case& test_case);

// An approximate patch must give the same under a layout as on one rank. This returns the case that checks
// that: it has the patch as its reference's, and no budget.
Case one_rank_case(const Case& test_case, const std::string& patch);
// Its name, with which the ids of its runs start.
std::string one_rank_case_name(const std::string& case_name, const std::string& patch);
// Its cell. Each forward has one sample, as the reference's has, because a cache's decisions and a
// quantiser's scales often depend on the batch.
Cell one_rank_check_cell(Cell cell);

}  // namespace lockstep
