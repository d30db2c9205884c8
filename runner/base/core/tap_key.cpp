#include "core/tap_key.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace lockstep {
namespace {

// In the order of Phase.
constexpr std::array<std::string_view, 3> kPhasePrefixes{"", "grad:", "update:"};
constexpr std::string_view kInputGradientPrefix = "grad:inputs.";

std::string_view prefix_of(Phase phase) { return kPhasePrefixes.at(static_cast<size_t>(phase)); }

std::string_view without_phase(std::string_view tap) { return tap.substr(prefix_of(phase_of(tap)).size()); }

struct TapNameParts {
  std::string_view module;
  int call = 1;
  std::optional<int> index;
  std::string_view probe;
};

// Only the spelling that name() would write: no sign and no leading zero.
std::optional<int> canonical_number(std::string_view text) {
  if (text.empty() || text.front() == '-' || (text.size() > 1 && text.front() == '0')) return std::nullopt;
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

// Reads from the right, because a module's own name may contain '#' or '['.
TapNameParts split_tap_name(std::string_view name) {
  TapNameParts parts;
  name = without_phase(name);
  if (const size_t open = name.rfind('['); name.ends_with(']') && open != std::string_view::npos) {
    const std::string_view inside = name.substr(open + 1, name.size() - open - 2);
    parts.index = canonical_number(inside);
    if (inside.find_first_not_of("-0123456789") != std::string_view::npos) parts.probe = inside;
    if (parts.index || !parts.probe.empty()) name = name.substr(0, open);
  }
  if (const size_t mark = name.rfind('#'); mark != std::string_view::npos) {
    parts.call = std::max(canonical_number(name.substr(mark + 1)).value_or(1), 1);
    if (parts.call > 1) name = name.substr(0, mark);
  }
  parts.module = name;
  return parts;
}

}  // namespace

TapKey TapKey::parse(std::string_view name) {
  const TapNameParts parts = split_tap_name(name);
  return {std::string(parts.module), parts.call, parts.index, std::string(parts.probe), phase_of(name)};
}

std::string TapKey::name() const {
  std::string text = std::string(prefix_of(phase)) + module;
  if (call > 1) text += fmt::format("#{}", call);
  if (index) text += fmt::format("[{}]", *index);
  if (!probe.empty()) text += fmt::format("[{}]", probe);
  return text;
}

TapKey TapKey::result(size_t position, size_t count) const {
  return {module, call, count == 1 ? std::nullopt : std::optional(static_cast<int>(position)), "", phase};
}

std::string_view module_of(std::string_view tap) { return split_tap_name(tap).module; }

Phase phase_of(std::string_view tap) {
  if (tap.starts_with(prefix_of(Phase::gradient))) return Phase::gradient;
  return tap.starts_with(prefix_of(Phase::update)) ? Phase::update : Phase::forward;
}

bool is_output(std::string_view tap) {
  const std::string_view module = module_of(tap);
  return is_forward(tap) && module.substr(0, module.find(':')) == kOutput;
}

bool is_probe(std::string_view tap) { return !split_tap_name(tap).probe.empty(); }

bool is_result_part(std::string_view tap) { return is_output(tap) && is_probe(tap); }

bool is_input_gradient(std::string_view tap) { return tap.starts_with(kInputGradientPrefix); }

std::string in_phase(Phase phase, std::string_view tap) {
  return fmt::format("{}{}", prefix_of(phase), without_phase(tap));
}

std::string input_gradient_name(std::string_view input) {
  return fmt::format("{}{}", kInputGradientPrefix, input);
}

}  // namespace lockstep
