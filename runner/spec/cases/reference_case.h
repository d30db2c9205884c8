#pragma once

#include "cases/case.h"

namespace lockstep {

// The case as its reference and oracle see it: with `reference.model` as its model, and with only the
// reference's patch and layout. Call it only if there is such a model.
Case reference_case(const Case& test_case);

}  // namespace lockstep
