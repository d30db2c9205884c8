#pragma once

#include "cases/case.h"

namespace lockstep {

// Checks that a case uses only the features of its kind of model, built-in or Python. For example, a Python
// model can't take `fused_qkv`, and a built-in model can't take inputs from a Python function. Throws
// InputError with all errors.
void check_model_kind(const Case& test_case);

}  // namespace lockstep
