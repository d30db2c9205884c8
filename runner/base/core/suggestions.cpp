#include "core/suggestions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/format.h"

namespace lockstep {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  const std::string lower_b = to_lower(b);
  for (const char letter : to_lower(a)) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == lower_b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string first_few(const std::vector<std::string>& items) {
  constexpr int kShown = 3;
  if (items.size() <= kShown) return fmt::format("{}", fmt::join(items, ", "));
  return fmt::format("{} and {} more", fmt::join(items.begin(), items.begin() + kShown, ", "),
                     items.size() - kShown);
}

std::optional<std::string> likely_meant(std::string_view given, const std::vector<std::string>& known) {
  const auto distance = [&](const std::string& name) { return edit_distance(given, name); };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest == known.end() || distance(*nearest) > std::max<size_t>(2, given.size() / 3))
    return std::nullopt;
  return *nearest;
}

std::string suggestion(std::string_view given, const std::vector<std::string>& known) {
  if (const auto meant = likely_meant(given, known)) return fmt::format("; did you mean '{}'?", *meant);
  return known.empty() ? "" : fmt::format("; expected one of {}", fmt::join(known, ", "));
}

std::string short_suggestion(std::string_view given, const std::vector<std::string>& known,
                             std::string_view lead) {
  if (known.empty() || likely_meant(given, known)) return suggestion(given, known);
  return fmt::format("; {} {}", lead, first_few(known));
}

}  // namespace lockstep
