#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

inline constexpr int kMostVariations = 500;

// "stress-3" for a variation of the default preset, and "deep-stress-3" for one of `deep`.
std::string stress_preset_name(const std::string& base, int number);
// The 3 of such a name, or of an id or glob that has one.
std::optional<int> stress_number_of(std::string_view preset);
std::optional<int> stress_number_in_id(std::string_view id);

}  // namespace lockstep
