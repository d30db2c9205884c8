#pragma once

// The patches that lockstep provides, and what a cell needs for each to have an effect.

#include <string>
#include <string_view>
#include <vector>

#include "cases/case.h"
#include "core/layout.h"

namespace lockstep {

struct BuiltInPatch {
  std::string_view name;
  // The layout axis that the patch needs in order to have an effect, or null.
  const LayoutAxis* needs = nullptr;
};

const std::vector<BuiltInPatch>& built_in_patches();

// Returns an axis that `patch` needs and `layout` lacks, or null.
const LayoutAxis* missing_axis(const Patch& patch, const Layout& layout);

// Returns a requirement of the patch's planted faults, other than an axis, that the cell does not meet, such
// as "half precision". Empty if the cell meets all of them.
std::string_view missing_for_faults(const Case& test_case, const Cell& cell);

// Returns the note for a combination that passed although its patch plants faults. Empty for any other patch.
std::string undetected_faults_note(const Patch& patch);

}  // namespace lockstep
