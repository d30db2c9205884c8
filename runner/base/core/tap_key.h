#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

// The module name under which the model's own result is tapped.
inline constexpr std::string_view kOutput = "output";

// Identifies one tensor of a forward. Files, globs and messages use its name(), such as "blocks.0.attn#2[1]".
// Only this type builds and parses such names; python/lockstep/tap_key.py is its counterpart.
struct TapKey {
  std::string module;
  // Which call of the module within the forward, from 1. The name shows it from 2 on, as "#2".
  int call = 1;
  // Which of the call's results, if it has several: "[1]".
  std::optional<int> index;
  // A value inside the module, which only `lockstep explain` taps: "[keys]". For the model's own result,
  // the path of a part that has no index: "[frames]". Otherwise empty.
  std::string probe;

  // Accepts any text, and parse(text).name() == text. What is no call, index or probe is part of the module.
  static TapKey parse(std::string_view name);
  std::string name() const;

  // The key of another value of the same call.
  TapKey with_probe(std::string_view part) const { return {module, call, std::nullopt, std::string(part)}; }
  TapKey result(size_t position, size_t count) const;

  auto operator<=>(const TapKey&) const = default;
};

// These read one part of a name without copying it.
std::string_view module_of(std::string_view tap);
bool is_output(std::string_view tap);
bool is_probe(std::string_view tap);
// True for a part of the model's result that is named by its path, such as "output[frames]".
bool is_result_part(std::string_view tap);

}  // namespace lockstep
