#pragma once

#include <string_view>

#include "cases/case.h"

// A variation is excused two things that would fail any other preset, so both are told apart narrowly.
namespace lockstep {

// Whether `preset` is named as a variation of another preset that the case runs. A lone "long-stress-1" is
// the user's own.
bool is_stress_variation(const Case& test_case, std::string_view preset);

}  // namespace lockstep
