#include "cases/preset_name.h"

#include <fmt/format.h>

#include <charconv>

#include "cases/cell.h"

namespace lockstep {
namespace {

constexpr std::string_view kStressStem = "stress-";

}  // namespace

std::string stress_preset_name(const std::string& base, int number) {
  return fmt::format("{}{}{}", base == kDefaultPreset ? "" : base + "-", kStressStem, number);
}

std::optional<int> stress_number_of(std::string_view preset) {
  const size_t start = preset.rfind(kStressStem);
  if (start == std::string_view::npos || (start > 0 && preset[start - 1] != '-')) return std::nullopt;
  const std::string_view digits = preset.substr(start + kStressStem.size());
  int number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number >= 1 && number <= kMaxVariations ? std::optional(number) : std::nullopt;
}

std::optional<int> stress_number_in_id(std::string_view id) {
  constexpr std::string_view kKey = "preset=";
  const size_t key = id.rfind(kKey);
  if (key == std::string_view::npos) return std::nullopt;
  const std::string_view rest = id.substr(key + kKey.size());
  return stress_number_of(rest.substr(0, rest.find_first_of(",*")));
}

}  // namespace lockstep
