#pragma once

#include <functional>

#include "compare/figures.h"
#include "compare/tolerance.h"
#include "core/array.h"

// Tells from stored taps whether integers differ only because of rounding. That covers the choices that the
// Python worker cannot make a variant follow, such as those made in NumPy or across ranks.
namespace lockstep {

// Labels and masks have fewer levels than this.
inline constexpr double kMinPixelLevels = 32;

// Unlike floats and pixels, labels often stay the same when what they are made from changes.
inline bool are_labels(DType dtype, const Summary& values) {
  return epsilon_of(dtype) == 0 && (dtype != DType::uint8 || values.max - values.min < kMinPixelLevels);
}

// True if `reference` looks like 8-bit pixels or 16-bit audio, and `variant` differs from it about as little
// as `noisy`, the same tensor from the oracle or the jittered run, does.
bool differs_by_pixel_rounding(const Array& reference, const Array& variant, const Array& noisy,
                               const Tolerance& tolerance);

// A warm-up request's scores are not kept. In half precision a few of its labels may flip, and a fault
// changes far more.
inline int64_t most_flips_without_scores(int64_t labels) { return 1 + (labels / 8); }

// Two scores are tied if their gap is within both limits. `relative` is a share of the row's typical size.
struct TieMargin {
  double absolute = 0;
  double relative = 0;
};

// True if every index in `reference` and in `variant` picks a score that is tied with the best of its row.
// `row_of` gives an element's row, along the last axis of `scores`.
bool picks_tied_scores(const Array& reference, const Array& variant, const Array& scores,
                       const std::function<int64_t(int64_t)>& row_of, TieMargin margin);

}  // namespace lockstep
