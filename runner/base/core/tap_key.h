#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

// The module name under which the model's own result is tapped.
inline constexpr std::string_view kOutput = "output";

// The part of a training step that a tap is from. The names of the last two start with "grad:" and "update:".
enum class Phase : uint8_t { forward, gradient, update };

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
  // Outside the forward, `module` may also be a parameter, or an input as in "inputs.x".
  Phase phase = Phase::forward;

  // Accepts any text, and parse(text).name() == text. What is no call, index or probe is part of the module.
  static TapKey parse(std::string_view name);
  std::string name() const;

  // The key of another value of the same call.
  TapKey with_probe(std::string_view part) const {
    return {module, call, std::nullopt, std::string(part), phase};
  }
  TapKey result(size_t position, size_t count) const;

  auto operator<=>(const TapKey&) const = default;
};

// These read one part of a name without copying it.
std::string_view module_of(std::string_view tap);
Phase phase_of(std::string_view tap);
inline bool is_forward(std::string_view tap) { return phase_of(tap) == Phase::forward; }
// Also true for the result of one of a script's several models, such as "output:Decoder".
bool is_output(std::string_view tap);
bool is_probe(std::string_view tap);
// True for a part of the model's result that is named by its path, such as "output[frames]".
bool is_result_part(std::string_view tap);
// True for a name such as "grad:inputs.x".
bool is_input_gradient(std::string_view tap);

// The same tap in another phase: "grad:attn#2" for "attn#2", and the reverse.
std::string in_phase(Phase phase, std::string_view tap);
std::string input_gradient_name(std::string_view input);

}  // namespace lockstep
