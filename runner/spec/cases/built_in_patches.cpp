#include "cases/built_in_patches.h"

#include <fmt/format.h>

#include <algorithm>

#include "cases/fault_list.h"
#include "cases/patch_precision.h"

namespace lockstep {
namespace {

const LayoutAxis* axis_named(std::string_view name) {
  return &*std::ranges::find(kLayoutAxes, name, &LayoutAxis::name);
}

const LayoutAxis* axis_of(Fault::Needs needs) {
  if (needs == Fault::Needs::tp) return axis_named("tp");
  if (needs == Fault::Needs::ulysses) return axis_named("ulysses");
  if (needs == Fault::Needs::sp) return axis_named("sp");
  return needs == Fault::Needs::ring ? axis_named("ring") : nullptr;
}

std::vector<BuiltInPatch> with_faults(std::vector<BuiltInPatch> patches) {
  patches.reserve(patches.size() + kFaults.size());
  for (const Fault& fault : kFaults) patches.push_back({fault.name, axis_of(fault.needs)});
  return patches;
}

}  // namespace

const std::vector<BuiltInPatch>& built_in_patches() {
  static const std::vector<BuiltInPatch> patches = with_faults({
      {"fused_qkv"},
      {"fused_attention_entry"},
      {"math_attention"},
      {"batch_invariant"},
  });
  return patches;
}

const LayoutAxis* missing_axis(const Patch& patch, const Layout& layout) {
  if (!patch.dense.empty() && layout.degree("tp") == 1) return axis_named("tp");
  for (const auto& [name, needs] : built_in_patches()) {
    if (needs != nullptr && layout.degree(needs->name) == 1 && std::ranges::count(patch.built_in, name) > 0)
      return needs;
  }
  return nullptr;
}

std::string_view missing_for_faults(const Case& test_case, const Cell& cell) {
  const Layout& layout = cell.layout;
  for (const std::string& name : test_case.patches.at(cell.patch).built_in) {
    const Fault* fault = find_fault(name);
    if (fault == nullptr) continue;
    if (fault->needs == Fault::Needs::split_tokens && layout.token_shards() == 1)
      return "a layout with ring, ulysses or sp";
    if (fault->needs == Fault::Needs::batch && cell.batch <= layout.batch_shards())
      return "two samples on one rank";
    if (fault->needs == Fault::Needs::half_precision &&
        !is_half(computes_in(test_case.patches.at(cell.patch), cell.dtype)))
      return "half precision";
  }
  return "";
}

std::string undetected_faults_note(const Patch& patch) {
  std::string text;
  for (const std::string& name : patch.built_in) {
    const Fault* fault = find_fault(name);
    if (fault == nullptr) continue;
    text += fmt::format("{} went unseen{}{}; ", name,
                        fault->shows_with.empty() ? "" : ": it shows only with ", fault->shows_with);
  }
  return text.empty() ? text : text + "such a bug would pass here too";
}

}  // namespace lockstep
