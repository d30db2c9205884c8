#include "core/byte_size.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

namespace lockstep {

std::optional<double> bytes_in(std::string_view text) {
  double value = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || value < 0) return std::nullopt;
  std::string unit(std::find_if(end, last, [](char letter) { return letter != ' '; }), last);
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (const size_t power = unit.empty() ? std::string::npos : std::string_view("kmgtp").find(unit[0]);
      power != std::string::npos) {
    const bool is_binary = unit.substr(1) == "ib";
    value *= std::pow(is_binary ? 1024 : 1000, power + 1);
    unit.erase(0, is_binary ? 2 : 1);
  }
  return (unit.empty() || unit == "b") && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

}  // namespace lockstep
