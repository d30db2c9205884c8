#pragma once

// Checks a loaded case against its model, without running the model.

#include <vector>

#include "cases/case.h"
#include "family/blueprint.h"

namespace lockstep {

// Describes the built-in model that a case builds under one preset. Throws InputError.
Blueprint blueprint_of(const Case& test_case, const Preset& preset);

// Checks the family, the config, the inputs and their files, the layouts, the `dense` globs and the
// checkpoint. Returns the errors in line order. A check is left out if it needs a value that has an error: a
// preset with an invalid config, for example, gets no errors about its shapes or layouts.
std::vector<Diagnostic> find_model_errors(const Case& test_case);

// Throws InputError with the result of find_model_errors(), unless that is empty.
void check_case(const Case& test_case);

}  // namespace lockstep
