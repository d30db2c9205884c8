#pragma once

// The candidate explanations that patterns.cpp chooses from. Each fit predicts the wrong values from the
// reference, and reports how much error that leaves. A fit returns nothing where another fault would leave
// the same values, and its evidence says what was measured, not what might have caused it.

#include <cmath>
#include <limits>
#include <optional>
#include <string>

#include "explain/diverged_tap.h"

namespace lockstep::explain {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Fit {
  std::string name;
  std::string evidence;
  // The RMS of (actual - predicted) over the wrong rows.
  double residual = 0;
};

// The largest residual at which a fit is accepted.
inline double residual_limit(const ErrorRegion& region) {
  return std::min(4 * region.noise, region.error / 4);
}

// Accumulates the RMS of (actual - predicted).
class Residual {
 public:
  void add(double actual, double predicted) {
    squares_ += (actual - predicted) * (actual - predicted);
    ++count_;
  }
  void add(std::span<const double> actual, std::span<const double> predicted) {
    for (size_t i = 0; i < actual.size(); ++i) add(actual[i], predicted[i]);
  }
  // `fitted` is the number of fitted parameters. Each removes one degree of freedom.
  double value(int64_t fitted = 0) const {
    return count_ > fitted ? std::sqrt(squares_ / static_cast<double>(count_ - fitted)) : kInfinity;
  }

 private:
  double squares_ = 0;
  int64_t count_ = 0;
};

// True if the wrong values outnumber a fit's free parameters by enough to rule out a match by chance.
bool has_enough_values(const ErrorRegion& region, int64_t parameters);
// True if the reference varies enough between the wrong rows to tell a constant row from other errors.
bool rows_vary(const ErrorRegion& region);
// "tokens 3-4" where the axis is known to hold tokens, and otherwise "positions 3-4 of axis 2".
std::string positions_text(const TapGrid& grid, int axis, const std::vector<Range>& ranges);
// The wrong rows, and the wrong positions of each other axis on which most are right.
std::string region_text(const TapGrid& grid, const ErrorRegion& region);

// The taps that shortly precede the diverged one and have its shape, nearest first.
std::vector<std::string> similar_taps_before(const DivergedTap& diverged);
// The reference's values of such a tap in each of the wrong rows. Empty if they were not stored.
std::vector<std::vector<double>> rows_in_tap(const DivergedTap& diverged, const ErrorRegion& region,
                                             const std::string& tap);

using FitFunction = std::optional<Fit>(const DivergedTap& diverged, const ErrorRegion& region);

// copy_fits.cpp: the reference's values, taken from the wrong place.
FitFunction fit_other_sample, fit_earlier_tap, fit_moved_rows, fit_moved_columns;
// sum_fits.cpp: the terms of a sum over the ranks.
FitFunction fit_partial_sum, fit_unreduced_term;
// linear_fits.cpp: the reference's values, scaled, shifted or rotated.
FitFunction fit_scale, fit_offset, fit_scale_and_offset, fit_row_scale, fit_shard_norm, fit_rotation;
// attention_fits.cpp: a different attention over the reference's queries, keys and values.
std::vector<Fit> attention_fits(const DivergedTap& diverged, const ErrorRegion& region);

}  // namespace lockstep::explain
