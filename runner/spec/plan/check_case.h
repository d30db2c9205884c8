#pragma once

#include "cases/case.h"
#include "cases/draft.h"
#include "family/blueprint.h"

namespace lockstep {

// The model that a case builds under one preset. Throws InputError.
Blueprint blueprint_of(const Case& test_case, const Preset& preset);

// Holds a case against its model without running it: the family, config, inputs and their files,
// layouts, `dense` globs and the checkpoint. Throws InputError with every mistake.
void check_case(const Case& test_case);

// A draft's own mistakes, and those that check_case finds in what could be read, in the order of their lines.
std::vector<Diagnostic> all_mistakes(const Draft& draft);

}  // namespace lockstep
