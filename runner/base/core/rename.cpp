#include "core/rename.h"

#include <algorithm>
#include <optional>

#include "core/tap_key.h"

namespace lockstep {
namespace {

bool ends_component(std::string_view rest) {
  // A call or an index may follow a module's name.
  return module_of(rest).empty() || rest.starts_with('.');
}

// Returns the rest of `text` after the shortest match of `pattern`. Appends the text of each `*` to `stars`.
std::optional<std::string_view> match(std::string_view pattern, std::string_view text,
                                      std::vector<std::string_view>& stars) {
  const size_t star = pattern.find('*');
  const std::string_view literal = pattern.substr(0, star);
  if (!text.starts_with(literal)) return std::nullopt;
  text.remove_prefix(literal.size());
  if (star == std::string_view::npos) return ends_component(text) ? std::optional(text) : std::nullopt;
  for (size_t taken = 0; taken <= text.size(); ++taken) {
    stars.push_back(text.substr(0, taken));
    if (const auto rest = match(pattern.substr(star + 1), text.substr(taken), stars)) return rest;
    stars.pop_back();
  }
  return std::nullopt;
}

// Consumes the first component of `name`, or all that a rule matches, and appends the renamed text to
// `result`.
void rename_next(const Renames& rules, std::string_view& name, std::string& result) {
  for (const auto& [from, to] : rules) {
    std::vector<std::string_view> stars;
    const auto rest = match(from, name, stars);
    if (!rest) continue;
    size_t used = 0;
    for (const char letter : to) result += letter == '*' ? stars.at(used++) : std::string_view(&letter, 1);
    name = *rest;
    // A rule that maps to nothing drops its dot too.
    if (to.empty() && name.starts_with('.')) {
      name.remove_prefix(1);
      return;
    }
    if (to.empty() && result.ends_with('.')) result.pop_back();
    if (!name.starts_with('.')) break;
    result += '.';
    name.remove_prefix(1);
    return;
  }
  const size_t length = std::min(name.find('.'), name.size()) + 1;
  result += name.substr(0, length);
  name.remove_prefix(std::min(length, name.size()));
}

}  // namespace

std::string renamed(const Renames& rules, std::string_view name) {
  std::string result;
  while (!name.empty()) rename_next(rules, name, result);
  return result;
}

std::optional<FusedName> fused_name(const FuseRules& rules, std::string_view name) {
  for (const FuseRule& rule : rules) {
    for (size_t index = 0; index < rule.parts.size(); ++index) {
      const auto as = [&](const std::string& other) { return renamed({{rule.parts[index], other}}, name); };
      if (as("") == name) continue;
      FusedName found{&rule, as(rule.fused), {}, index};
      std::ranges::transform(rule.parts, std::back_inserter(found.parts), as);
      return found;
    }
  }
  return std::nullopt;
}

std::string renamed_tap(const Renames& rules, std::string_view tap) {
  if (rules.empty() || is_output(tap) || is_input_gradient(tap)) return std::string(tap);
  return in_phase(phase_of(tap), renamed(rules, in_phase(Phase::forward, tap)));
}

}  // namespace lockstep
