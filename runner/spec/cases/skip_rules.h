#pragma once

#include <string_view>

#include "cases/case.h"

// Identifies stress variations. Some outcomes that fail any other preset are tolerated for a variation (see
// results/stress_verdict.h), so the test is strict.
namespace lockstep {

// True if `preset` is named as a variation of another preset in the matrix. Without a preset `long`,
// "long-stress-1" is an ordinary preset.
bool is_stress_variation(const Case& test_case, std::string_view preset);

}  // namespace lockstep
