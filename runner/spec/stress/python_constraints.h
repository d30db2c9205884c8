#pragma once

#include <string>

#include "cases/case.h"

// Heuristics that detect when a Python model probably depends on a dim's exact size or lengths. The
// *_constraint functions return the evidence as text for the user, or "" if there is none.
namespace lockstep {

std::string python_size_constraint(const Case& test_case, const Preset& preset, const Dim& dim);
std::string python_lengths_constraint(const Preset& preset, const Dim& dim);
std::string python_config_constraint(const Preset& preset, const Dim& dim);

// Returns the number of pixels along an axis that probably make one token.
int64_t python_patch_size(const Case& test_case, const Preset& preset);

// Returns the number that token counts must be a multiple of. diffusers rejects other counts, unless one of
// its `*_anything` options is on.
int64_t python_token_multiple(const Case& test_case);

}  // namespace lockstep
