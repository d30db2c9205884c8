#pragma once

// The variations that change a case's values instead of its sizes.

#include <string>

#include "cases/case.h"
#include "cases/preset_name.h"

namespace lockstep {

// Returns why the variation does not apply to the preset, as "what: why", or "".
std::string value_constraint(const Case& test_case, const Preset& preset, const ValueVariation& variation);
// Returns the keys that it sets under `stress`.
Json stress_keys(const ValueVariation& variation);
std::string describe(const ValueVariation& variation);

}  // namespace lockstep
