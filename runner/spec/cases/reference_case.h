#pragma once

#include "cases/case.h"

namespace lockstep {

// Returns the case that the reference and the oracle run: its model is `reference.model`, and its matrix has
// only the reference's patch and layout. Call it only if `reference.model` is set.
Case reference_case(const Case& test_case);

}  // namespace lockstep
