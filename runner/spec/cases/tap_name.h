#pragma once

#include <string>
#include <string_view>

#include "cases/case.h"
#include "core/tap_key.h"

namespace lockstep {

// A glob names a tap by its whole name or by its module's path.
bool glob_names_tap(std::string_view glob, std::string_view tap);
// Whether the tap's module is below one that an entry of `compile` names: "GLOB" or "GLOB:method".
bool lies_in_compiled(const std::vector<std::string>& entries, std::string_view tap);
// Those of `taps` and `placements`.
std::vector<std::string> tap_globs_of(const Case& test_case);
bool is_selected(const TapSelection& selection, std::string_view tap);

}  // namespace lockstep
