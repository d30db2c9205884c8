#pragma once

#include "cases/check.h"
#include "core/dtype.h"

namespace lockstep {

// A check with its defaults filled in.
struct Tolerance {
  Rule rule = Rule::calibrated;
  // The limit of the noise ratio.
  double factor = 0;
  // No tensor is expected to be more exact than this share of its size.
  double epsilon = 0;
  // A reference that is further than this from its oracle is no yardstick.
  double inconclusive_above = 0;
  double rtol = 0;
  double atol = 0;
  // A default `factor` is raised for a tap of very few elements, whose noise is largely chance.
  bool allows_for_chance = false;
  // How many times coarser the variant's arithmetic is than the reference's.
  double coarsening = 1;

  // The limit of the noise ratio for a tap of this many elements.
  double limit(int64_t elements) const;
  // By how much a coarser variant's noise is expected to exceed the measured yardstick, which is the larger
  // of `epsilon` and `reference_error`.
  double magnification(double reference_error) const;
};

// For a tap of type `tap` in a combination that computes in `combination`.
Tolerance tolerance_for(const Check& check, DType combination, DType tap);
// The same where the variant may compute in less than the reference does.
Tolerance tolerance_for(const Check& check, DType reference, DType variant, DType tap);

}  // namespace lockstep
