#include "cases/tap_name.h"

#include <algorithm>

#include "core/glob.h"

namespace lockstep {

bool glob_matches_tap(std::string_view glob, std::string_view tap) {
  if (glob_matches(glob, tap)) return true;
  return is_forward(tap) ? glob_matches(glob, module_of(tap))
                         : glob_matches(glob, in_phase(phase_of(tap), module_of(tap)));
}

bool glob_matches_tap(std::string_view glob, std::string_view tap, std::string_view key) {
  return glob_matches_tap(glob, tap) ||
         (!key.empty() && glob_matches(glob, TapKey::parse(tap).with_probe(key).name()));
}

std::string parent_module(const std::string& path) {
  const size_t dot = path.rfind('.');
  return dot == std::string::npos ? "" : path.substr(0, dot);
}

std::string without_digits(std::string name) {
  std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
  return name;
}

bool is_same_in_other_block(std::string_view a, std::string_view b) {
  TapKey first = TapKey::parse(a);
  TapKey second = TapKey::parse(b);
  if (first.module == second.module) return false;
  first.module = without_digits(first.module);
  second.module = without_digits(second.module);
  return first == second;
}

bool is_inside_compiled(const std::vector<std::string>& entries, std::string_view tap) {
  const std::string_view module = module_of(tap);
  return !is_output(tap) && std::ranges::any_of(entries, [&](std::string_view entry) {
    const std::string_view glob = entry.substr(0, entry.find(':'));
    for (size_t dot = module.find('.'); dot != std::string_view::npos; dot = module.find('.', dot + 1)) {
      if (glob_matches(glob, module.substr(0, dot))) return true;
    }
    // An empty glob means the whole model.
    return glob.empty();
  });
}

std::vector<std::string> tap_globs_of(const Case& test_case) {
  std::vector<std::string> globs = test_case.taps.globs;
  if (test_case.model.python) {
    for (const StatedPlacement& stated : test_case.model.python->placements) globs.push_back(stated.glob);
  }
  return globs;
}

bool is_selected(const TapSelection& selection, std::string_view tap) {
  // A module's gradient is tapped wherever its result is.
  if (selection.kind == TapSelection::Kind::all || is_output(tap) || !is_forward(tap)) return true;
  if (std::ranges::any_of(selection.globs, [&](const auto& glob) { return glob_matches_tap(glob, tap); }))
    return true;
  if (selection.kind == TapSelection::Kind::globs) return false;
  // A block is an entry of the outermost list on its path: "blocks.3" or "refiner.blocks.3", but not
  // "blocks.3.mlp.0".
  const std::string_view module = module_of(tap);
  for (size_t dot = module.find('.'); dot != std::string_view::npos;) {
    const size_t next = module.find('.', dot + 1);
    const std::string_view part = module.substr(dot + 1, next - dot - 1);
    if (part.find_first_not_of("0123456789") == std::string_view::npos) return next == std::string_view::npos;
    dot = next;
  }
  return module.find('.') == std::string_view::npos;
}

}  // namespace lockstep
