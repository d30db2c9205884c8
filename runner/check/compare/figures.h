#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "core/shape.h"

namespace lockstep {

// A figure that does not apply.
inline constexpr double kNoFigure = std::numeric_limits<double>::quiet_NaN();

// The finite values of one side, padding left out. Complex values count as pairs.
struct Summary {
  double mean_abs = kNoFigure;
  double sum = kNoFigure;
  double min = kNoFigure;
  double max = kNoFigure;
  int64_t not_finite = 0;
};

// Above this many elements the median is taken from an even sample of them, and sums have float's precision.
inline constexpr int64_t kExactMedianElements = int64_t{1} << 18;

// A variant's tensor against the reference's, for one sample.
struct Figures {
  Summary reference;
  Summary variant;
  int64_t elements = 0;
  // Of |variant - reference|.
  double max_difference = kNoFigure;
  double mean_difference = kNoFigure;
  double median_difference = kNoFigure;
  // Elements outside rtol and atol, or under `bitwise` those that differ at all.
  int64_t mismatched = 0;
  // The flat index, in the reference's shape, of the largest difference; -1 if there is none.
  int64_t worst_index = -1;
  // NaNs and infinities that only one side has.
  int64_t new_not_finite = 0;
  // |variant - reference| / |reference|, in the L2 norm.
  double relative_error = kNoFigure;
  // |reference - oracle| / |oracle|, in the L2 norm.
  double reference_error = kNoFigure;
  double noise_ratio = kNoFigure;
};

// `ignored` taps match `check.ignore`: they are measured, but neither judged nor counted.
enum class TapState : uint8_t { pass, diverged, unaligned, missing, inconclusive, ignored };

std::string_view name_of(TapState state);
std::optional<TapState> parse_tap_state(std::string_view name);

// One tap for one sample.
struct TapRow {
  std::string tap;
  int64_t sample = 0;
  TapState state = TapState::pass;
  // Absent on the side that lacks the tap.
  std::optional<Shape> reference_shape;
  std::optional<Shape> variant_shape;
  Figures figures;
  // Why it did not pass, where the figures don't say.
  std::string note;
  // The part of its placement that was inferred, in words; empty if all was known.
  std::string inferred;
};

}  // namespace lockstep
