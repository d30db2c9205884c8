#pragma once

#include <optional>
#include <string>

#include "compare/figures.h"
#include "compare/measure.h"
#include "compare/tolerance.h"
#include "core/array.h"

// Decides whether one tensor passes the case's `check` rule.
namespace lockstep {

struct Finding {
  TapState state = TapState::pass;  // `pass`, `diverged` or `inconclusive`.
  Figures figures;
  std::string note;  // Why the tensor did not pass.
};

// The arrays are as for measure(). Under `calibrated`, the result is inconclusive if there is no oracle.
Finding apply_rule(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                   const Tolerance& tolerance, const MeasureOptions& options = {});

}  // namespace lockstep
