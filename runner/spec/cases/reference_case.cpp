#include "cases/reference_case.h"

#include <algorithm>

#include "cases/patch_precision.h"

namespace lockstep {

Case reference_case(const Case& test_case) {
  const ReferenceSpec& reference = test_case.reference;
  Case result = test_case;
  result.name += "/reference";
  result.model = test_case.reference_model();
  result.reference.model.reset();
  if (!result.model.is_python()) result.backward.reset();
  for (auto& [name, preset] : result.presets) {
    for (const auto& [key, value] : reference.config) preset.config[key] = value;
  }
  std::erase_if(result.patches, [&](const auto& entry) { return entry.first != reference.patch; });
  result.matrix.patches = {reference.patch};
  result.matrix.layouts = {reference.layout};
  result.matrix.trims = {false};
  result.matrix.exclude.clear();
  return with_derived_patches(std::move(result));
}

Case one_rank_case(const Case& test_case, const std::string& patch) {
  Case result = test_case;
  result.name = one_rank_case_name(test_case.name, patch);
  result.reference = {.patch = patch};
  std::erase_if(result.patches, [](const auto& entry) { return entry.second.is_derived; });
  Patch& exact = result.patches.at(patch);
  exact.approximate.reset();
  // The combination's own run checks both.
  exact.unverifiable = true;
  exact.check.warm_up = false;
  result.matrix.patches = {patch};
  return with_derived_patches(std::move(result));
}

std::string one_rank_case_name(const std::string& case_name, const std::string& patch) {
  return case_name + "/one-rank=" + patch;
}

Cell one_rank_check_cell(Cell cell) {
  cell.batch = std::min<int64_t>(cell.batch, cell.layout.batch_shards());
  return cell;
}

}  // namespace lockstep
