#include "plan/preset_errors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace lockstep {

void PresetErrors::add(const std::string& preset, const std::vector<Diagnostic>& diagnostics) {
  for (const Diagnostic& diagnostic : diagnostics) {
    const std::string text = to_string(diagnostic);
    const auto seen = std::ranges::find(found_, text, &Found::text);
    (seen == found_.end() ? found_.emplace_back(Found{diagnostic, text}) : *seen).presets.insert(preset);
  }
}

void PresetErrors::add(const PresetErrors& others) {
  for (const Found& found : others.found_) {
    for (const std::string& preset : found.presets) add(preset, {found.diagnostic});
  }
}

PresetErrors PresetErrors::shared_with(const PresetErrors& others) const {
  PresetErrors shared;
  for (const Found& found : found_) {
    const auto twin = std::ranges::find(others.found_, found.text, &Found::text);
    if (twin == others.found_.end()) continue;
    for (const std::string& preset : found.presets) {
      if (twin->presets.contains(preset)) shared.add(preset, {found.diagnostic});
    }
  }
  return shared;
}

std::vector<Diagnostic> PresetErrors::told(size_t preset_count) const {
  std::vector<Diagnostic> all;
  for (const auto& [diagnostic, text, presets] : found_) {
    std::string& message = all.emplace_back(diagnostic).message;
    if (!presets.contains(kWholeCase) && presets.size() < preset_count)
      message += fmt::format(" (in preset{} {})", presets.size() == 1 ? "" : "s", fmt::join(presets, ", "));
  }
  return all;
}

}  // namespace lockstep
