#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cases/case.h"
#include "core/layout.h"

namespace lockstep {

struct BuiltInPatch {
  std::string_view name;
  // The layout axis without which the patch has nothing to act on, or null.
  const LayoutAxis* needs = nullptr;
};

const std::vector<BuiltInPatch>& built_in_patches();

// An axis that some part of `patch` needs and `layout` lacks, or null.
const LayoutAxis* missing_axis(const Patch& patch, const Layout& layout);

// What a planted fault of the cell's patch needs besides an axis, and the cell lacks: "half precision". Or
// "".
std::string_view missing_for_faults(const Case& test_case, const Cell& cell);

// What a pass of a patch that plants faults is worth, in a sentence; "" for any other patch.
std::string unseen_faults(const Patch& patch);

}  // namespace lockstep
