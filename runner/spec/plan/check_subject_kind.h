#pragma once

#include "cases/case.h"

namespace lockstep {

// Refuses what only the other kind of subject can do: a built-in patch on a Python model, Python inputs
// for a family, and so on. Throws InputError with every mistake.
void check_subject_kind(const Case& test_case);

}  // namespace lockstep
