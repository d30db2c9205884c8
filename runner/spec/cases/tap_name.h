#pragma once

// Matches taps against a case's globs.

#include <string>
#include <string_view>

#include "cases/case.h"
#include "core/tap_key.h"

namespace lockstep {

// True if the glob matches the tap's full name, or that name without its call and index.
bool glob_matches_tap(std::string_view glob, std::string_view tap);
// Also accepts the tap's `key` in place of its index, as in "output[logvar]". `key` may be empty.
bool glob_matches_tap(std::string_view glob, std::string_view tap, std::string_view key);

// The module that holds this module or weight, or "" for the model itself.
std::string parent_module(const std::string& path);
std::string without_digits(std::string name);
// True for the same result of a module in two blocks, such as "blocks.0.attn[1]" and "blocks.3.attn[1]".
bool is_same_in_other_block(std::string_view a, std::string_view b);

// True if the tap's module is inside a compiled module. Each entry is from a patch's `compile`: "GLOB" or
// "GLOB:method".
bool is_inside_compiled(const std::vector<std::string>& entries, std::string_view tap);
// Returns the globs in the case's `taps` and `placements`.
std::vector<std::string> tap_globs_of(const Case& test_case);
bool is_selected(const TapSelection& selection, std::string_view tap);

}  // namespace lockstep
