#pragma once

// The names of the presets that --stress adds to a case. A variation's label is the end of its name: "3" or
// "shapes-3" for one of sizes, or that of a ValueVariation.

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

inline constexpr int kMaxVariations = 500;
// Before its number, in the label of a variation of the sizes that a Python model's case writes as numbers.
inline constexpr std::string_view kShapesSeries = "shapes-";

// A variation that keeps the sizes, and sets one key of `stress`.
struct ValueVariation {
  enum class Kind : uint8_t { nan_fill, inputs, weights };
  std::string_view label;
  Kind kind;
  int scale = 1;
};

inline constexpr ValueVariation kNanVariation{"nan", ValueVariation::Kind::nan_fill};
// The scales are powers of two, so scaling rounds nothing. The smaller one of each kind is for the models
// whose reference overflows with the larger.
inline constexpr std::array<ValueVariation, 5> kValueVariations{{
    kNanVariation,
    {"inputs-x16", ValueVariation::Kind::inputs, 16},
    {"inputs-x1024", ValueVariation::Kind::inputs, 1024},
    {"weights-x2", ValueVariation::Kind::weights, 2},
    {"weights-x8", ValueVariation::Kind::weights, 8},
}};

// Returns "stress-3" for the label "3" and the default preset, and "deep-stress-3" for the preset `deep`.
std::string stress_preset_name(const std::string& base, std::string_view label);
// Return the label from such a name, or from an id or glob that contains one.
std::optional<std::string> stress_label_of(std::string_view preset);
std::optional<std::string> stress_label_in_id(std::string_view id);
// Null for a variation of sizes.
const ValueVariation* value_variation(std::string_view label);

}  // namespace lockstep
