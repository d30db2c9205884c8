#pragma once

#include <string>
#include <string_view>

#include "cases/case.h"

namespace lockstep {

inline constexpr std::string_view kOutput = "output";

// "blocks.0.attn" for "blocks.0.attn#2[1]".
std::string_view module_of(std::string_view tap);
bool is_output(std::string_view tap);

// A glob names a tap by its whole name or by its module's path.
bool glob_names_tap(std::string_view glob, std::string_view tap);
// Whether the tap's module is below one that an entry of `compile` names: "GLOB" or "GLOB:method".
bool lies_in_compiled(const std::vector<std::string>& entries, std::string_view tap);
// Those of `taps` and `placements`.
std::vector<std::string> tap_globs_of(const Case& test_case);
bool is_selected(const TapSelection& selection, std::string_view tap);

}  // namespace lockstep
