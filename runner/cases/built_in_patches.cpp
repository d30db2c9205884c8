#include "cases/built_in_patches.h"

#include <algorithm>

namespace lockstep {
namespace {

const LayoutAxis* axis_named(std::string_view name) {
  return &*std::ranges::find(kLayoutAxes, name, &LayoutAxis::name);
}

}  // namespace

const std::vector<BuiltInPatch>& built_in_patches() {
  static const std::vector<BuiltInPatch> patches{
      {"fused_qkv"},
      {"math_attention"},
      {"fault.mask_not_interleaved", axis_named("ulysses")},
  };
  return patches;
}

const LayoutAxis* missing_axis(const Patch& patch, const Layout& layout) {
  if (!patch.dense.empty() && layout.tp == 1) return axis_named("tp");
  for (const auto& [name, needs] : built_in_patches()) {
    if (needs != nullptr && layout.*needs->degree == 1 && std::ranges::count(patch.built_in, name) > 0)
      return needs;
  }
  return nullptr;
}

}  // namespace lockstep
