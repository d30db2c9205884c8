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

bool is_models_refusal(std::string_view reason) {
  const auto has = [&](std::string_view part) { return reason.find(part) != std::string_view::npos; };
  // The worker names the exception's type, and no error of the ranks' own reads so.
  return (has("Error:") || has("Exception:")) && !has("[Errno ") && !has("MemoryError:") &&
         !has("can't allocate memory");
}

}  // namespace lockstep
