#pragma once

#include <optional>
#include <string>

#include "compare/figures.h"
#include "compare/measure.h"
#include "compare/tolerance.h"
#include "core/array.h"

namespace lockstep {

struct Finding {
  // `pass`, `diverged` or `inconclusive`.
  TapState state = TapState::pass;
  Figures figures;
  // Why it did not pass.
  std::string note;
};

// Measures aligned tensors and applies the rule. Under `calibrated`, no oracle is inconclusive.
Finding apply_rule(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                   const Tolerance& tolerance, const MeasureOptions& options = {});

}  // namespace lockstep
