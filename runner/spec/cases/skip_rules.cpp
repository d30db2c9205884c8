#include "cases/skip_rules.h"

#include <algorithm>

#include "cases/preset_name.h"

namespace lockstep {

bool is_stress_variation(const Case& test_case, std::string_view preset) {
  const std::optional<int> number = stress_number_of(preset);
  return number && std::ranges::any_of(test_case.matrix.presets, [&](const std::string& base) {
           return stress_preset_name(base, *number) == preset;
         });
}

}  // namespace lockstep
