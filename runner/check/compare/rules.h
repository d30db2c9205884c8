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

// In half precision, a reference that is further than this from its oracle has a jitter run as well.
inline double large_rounding_error(const Tolerance& tolerance) { return 8 * tolerance.jitter_epsilon; }

// Judges a floating tensor under `calibrated` again, with the noise of `jittered`: the same tensor from a run
// of the reference in which every tap was perturbed by one rounding.
Finding apply_jitter(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                     const Array& jittered, Tolerance tolerance);

// Judges a floating tensor whose noise was not measured. It passes within the limit for the least possible
// noise, diverges beyond any error that counts as rounding, and is otherwise inconclusive.
Finding apply_bounds(const Array& reference, const Array& variant, const Tolerance& tolerance);

}  // namespace lockstep
