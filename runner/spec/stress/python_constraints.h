#pragma once

#include <string>

#include "cases/case.h"

// Signs in a case that a Python model relies on a dim as it is. Each gives the sign in words, or "".
namespace lockstep {

std::string python_size_tie(const Case& test_case, const Preset& preset, const Dim& dim);
std::string python_lengths_tie(const Preset& preset, const Dim& dim);

// What token counts must be a multiple of: diffusers refuses others, but for its `…_anything` options.
int64_t python_token_multiple(const Case& test_case);

}  // namespace lockstep
