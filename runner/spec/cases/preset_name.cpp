#include "cases/preset_name.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "cases/cell.h"

namespace lockstep {
namespace {

constexpr std::string_view kStressStem = "stress-";

bool is_size_label(std::string_view label) {
  if (label.starts_with(kShapesSeries)) label.remove_prefix(kShapesSeries.size());
  int number = 0;
  std::from_chars(label.data(), label.data() + label.size(), number);
  return number >= 1 && number <= kMaxVariations && label == std::to_string(number);
}

}  // namespace

std::string stress_preset_name(const std::string& base, std::string_view label) {
  return fmt::format("{}{}{}", base == kDefaultPreset ? "" : base + "-", kStressStem, label);
}

std::optional<std::string> stress_label_of(std::string_view preset) {
  const size_t start = preset.rfind(kStressStem);
  if (start == std::string_view::npos || (start > 0 && preset[start - 1] != '-')) return std::nullopt;
  const std::string label(preset.substr(start + kStressStem.size()));
  return is_size_label(label) || value_variation(label) != nullptr ? std::optional(label) : std::nullopt;
}

std::optional<std::string> stress_label_in_id(std::string_view id) {
  constexpr std::string_view kKey = "preset=";
  const size_t key = id.rfind(kKey);
  if (key == std::string_view::npos) return std::nullopt;
  const std::string_view rest = id.substr(key + kKey.size());
  return stress_label_of(rest.substr(0, rest.find_first_of(",*")));
}

const ValueVariation* value_variation(std::string_view label) {
  const auto* found = std::ranges::find(kValueVariations, label, &ValueVariation::label);
  return found == kValueVariations.end() ? nullptr : found;
}

}  // namespace lockstep
