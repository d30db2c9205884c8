#include "cases/skip_rules.h"

#include <algorithm>

#include "cases/preset_name.h"

namespace lockstep {

bool is_stress_variation(const Case& test_case, std::string_view preset) {
  const std::optional<std::string> label = stress_label_of(preset);
  return label && std::ranges::any_of(test_case.matrix.presets, [&](const std::string& base) {
           return stress_preset_name(base, *label) == preset;
         });
}

}  // namespace lockstep
