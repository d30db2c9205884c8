#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

enum class Rule : uint8_t { calibrated, allclose, bitwise };

// How `calibrated` measures rounding noise. `automatic` uses the oracle, and jitter where that fails.
enum class Noise : uint8_t { automatic, jitter };

// A case's `check` section: how taps are compared. An unset tolerance takes the default for the combination's
// dtype.
struct Check {
  Rule rule = Rule::calibrated;
  std::optional<double> factor;
  std::optional<double> rtol;
  std::optional<double> atol;
  std::vector<std::string> ignore;
  // The minimum fraction of taps that must be compared.
  double min_compared = 0.5;
  bool float32_twin = true;
  bool repeatable = true;
  bool warm_up = true;
  Noise noise = Noise::automatic;
};

// A patch's `approximate`: how far each output may be from the reference's. At least one limit is set.
struct ErrorBudget {
  std::optional<double> relative_error;
  std::optional<double> cosine;
  std::optional<double> psnr;
};

}  // namespace lockstep
