#include "cases/reference_case.h"

#include "cases/patch_precision.h"

namespace lockstep {

Case reference_case(const Case& test_case) {
  const ReferenceSpec& reference = test_case.reference;
  Case result = test_case;
  result.name += "/reference";
  result.model = reference.model.value_or(test_case.model);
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

}  // namespace lockstep
