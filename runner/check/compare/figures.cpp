#include "compare/figures.h"

#include <algorithm>
#include <array>

namespace lockstep {
namespace {

// In the order of TapState.
constexpr std::array<std::string_view, 6> kStateNames{"pass",    "diverged",     "unaligned",
                                                      "missing", "inconclusive", "ignored"};

}  // namespace

std::string_view name_of(TapState state) { return kStateNames.at(static_cast<size_t>(state)); }

std::string_view name_of(NoiseMeasure noise) {
  if (noise == NoiseMeasure::none) return "";
  return noise == NoiseMeasure::oracle ? "oracle" : "jitter";
}

std::optional<TapState> parse_tap_state(std::string_view name) {
  const auto* const found = std::ranges::find(kStateNames, name);
  if (found == kStateNames.end()) return std::nullopt;
  return static_cast<TapState>(found - kStateNames.begin());
}

}  // namespace lockstep
