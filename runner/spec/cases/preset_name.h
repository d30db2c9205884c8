#pragma once

// The names of the presets that --stress adds to a case.

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

inline constexpr int kMaxVariations = 500;

// Returns "stress-3" for variation 3 of the default preset, and "deep-stress-3" for that of the preset
// `deep`.
std::string stress_preset_name(const std::string& base, int number);
// Return the variation's number from such a name, or from an id or glob that contains one.
std::optional<int> stress_number_of(std::string_view preset);
std::optional<int> stress_number_in_id(std::string_view id);

}  // namespace lockstep
