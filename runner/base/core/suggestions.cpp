#include "core/suggestions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"

namespace lockstep {

std::string first_few(const std::vector<std::string>& items) {
  constexpr int kShown = 3;
  if (items.size() <= kShown) return fmt::format("{}", fmt::join(items, ", "));
  return fmt::format("{} and {} more", fmt::join(items.begin(), items.begin() + kShown, ", "),
                     items.size() - kShown);
}

std::optional<std::string> likely_meant(std::string_view given, const std::vector<std::string>& known) {
  const std::string advice = suggestion(given, known);
  const auto meant = std::ranges::find_if(
      known, [&](const std::string& name) { return advice == suggestion(name, {name}); });
  return meant == known.end() ? std::nullopt : std::optional(*meant);
}

std::string short_suggestion(std::string_view given, const std::vector<std::string>& known,
                             std::string_view lead) {
  if (known.empty() || likely_meant(given, known)) return suggestion(given, known);
  return fmt::format("; {} {}", lead, first_few(known));
}

}  // namespace lockstep
