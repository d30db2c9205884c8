#pragma once

#include <vector>

#include "core/layout.h"
#include "core/placement.h"

namespace lockstep {

// Reads the placements in a tap's message, in the order of layout.axes().
std::vector<Spread> spreads_from(const Json& spreads, const Layout& layout);

}  // namespace lockstep
