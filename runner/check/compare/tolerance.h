#pragma once

#include "cases/check.h"
#include "core/dtype.h"

namespace lockstep {

// The limits for one tap: the case's `check`, with defaults filled in for the dtypes involved.
struct Tolerance {
  Rule rule = Rule::calibrated;
  // The highest noise ratio that passes.
  double factor = 0;
  // The floor on the reference's relative error, so that an exact reference still allows for rounding.
  double epsilon = 0;
  // A tap is inconclusive if the reference's relative error against the oracle exceeds this.
  double inconclusive_above = 0;
  double rtol = 0;
  double atol = 0;
  // True if `factor` is the default, which limit() raises for tiny taps because their noise varies widely.
  bool allows_for_chance = false;
  // The ratio of the variant's machine epsilon to the reference's, and at least 1.
  double coarsening = 1;
  // Replaces `epsilon` where noise is measured by jitter.
  double jitter_epsilon = 0;

  // Returns how much more the noise of this many elements varies by chance than that of a large tap.
  double chance(int64_t elements) const;
  // Returns the highest noise ratio that passes for a tap with this many elements.
  double limit(int64_t elements) const;
  // Returns the factor by which a lower-precision variant's error is expected to exceed the larger of
  // `epsilon` and `reference_error`.
  double magnification(double reference_error) const;
};

// Returns the tolerance for a tap of dtype `tap`, when both sides compute in `combination`.
Tolerance tolerance_for(const Check& check, DType combination, DType tap);
// The same, for a variant that may compute in lower precision than the reference.
Tolerance tolerance_for(const Check& check, DType reference, DType variant, DType tap);

}  // namespace lockstep
