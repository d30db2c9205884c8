#pragma once

#include <vector>

#include "cases/draft.h"
#include "plan/plan.h"

namespace lockstep {

// Plans the cases and holds the selected ones against their models. Throws InputError with every mistake.
// A case that is left out may lack its variables and files. Any other mistake in it counts, since that might
// be why it was left out.
Plan checked_plan(const std::vector<Draft>& drafts, const Selection& selection);

}  // namespace lockstep
