#pragma once

#include "cli/case_options.h"

namespace lockstep {

struct PlanOptions {
  CaseOptions cases;
  bool json = false;
};

// Checks the cases, lists what `run` would do, and returns 0. Throws InputError.
int plan(const PlanOptions& options);

}  // namespace lockstep
