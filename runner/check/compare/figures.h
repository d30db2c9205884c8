#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "core/shape.h"

// The metrics ("figures") that are computed for each tap and sample, and stored in activation files.
namespace lockstep {

// The value of a metric that does not apply.
inline constexpr double kNoFigure = std::numeric_limits<double>::quiet_NaN();

// Statistics of one tensor's finite values, without padding. A complex value counts as two reals.
struct Summary {
  double mean_abs = kNoFigure;
  double sum = kNoFigure;
  double min = kNoFigure;
  double max = kNoFigure;
  int64_t not_finite = 0;
};

// For larger tensors, the median comes from evenly spaced elements and sums have only float precision.
inline constexpr int64_t kExactMedianElements = int64_t{1} << 18;

// What measured the rounding noise that a tap was judged against.
// Its width keeps Figures free of padding bytes.
enum class NoiseMeasure : int64_t { none, oracle, jitter };  // NOLINT(performance-enum-size)

// Returns "" for `none`.
std::string_view name_of(NoiseMeasure noise);

// The comparison of a variant's tensor with the reference's, for one sample.
struct Figures {
  Summary reference;
  Summary variant;
  int64_t elements = 0;
  // Statistics of |variant - reference|.
  double max_difference = kNoFigure;
  double mean_difference = kNoFigure;
  double median_difference = kNoFigure;
  // The number of elements outside rtol and atol; under `bitwise`, the number that differ at all.
  int64_t mismatched = 0;
  // The flat index, in the reference's shape, of the largest difference; -1 if there is none.
  int64_t worst_index = -1;
  // The number of NaNs and infinities that only one side has.
  int64_t new_not_finite = 0;
  // |variant - reference| / |reference|, in the L2 norm.
  double relative_error = kNoFigure;
  // |reference - oracle| / |oracle|, in the L2 norm.
  double reference_error = kNoFigure;
  // The variant's distance from the oracle, as a multiple of the reference's.
  double noise_ratio = kNoFigure;
  // Under `jitter`, the two figures above measure from the reference, with the jittered run as the noise.
  NoiseMeasure noise = NoiseMeasure::none;
  // The number of integers that differ, but only by a near tie.
  int64_t flipped = 0;
  // Only for the outputs of an approximate patch, and not stored. The second is in decibels.
  double cosine = kNoFigure;
  double psnr = kNoFigure;
};

// `ignored` taps match `check.ignore`: they are measured, but neither judged nor counted.
enum class TapState : uint8_t { pass, diverged, unaligned, missing, inconclusive, ignored };

std::string_view name_of(TapState state);
std::optional<TapState> parse_tap_state(std::string_view name);

// The result for one tap and one sample.
struct TapRow {
  std::string tap;
  int64_t sample = 0;
  TapState state = TapState::pass;
  // Absent on the side that lacks the tap.
  std::optional<Shape> reference_shape;
  std::optional<Shape> variant_shape;
  Figures figures;
  // Why the tap did not pass, if the figures don't show it.
  std::string note;
  // Describes the inferred part of the placement. Empty if the placement was fully known.
  std::string inferred;
};

}  // namespace lockstep
