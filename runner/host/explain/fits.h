#pragma once

// The candidate explanations that patterns.cpp chooses from. Each fit predicts the wrong values from the
// reference, and reports how much error that leaves.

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

// Returns true if the reference varies between the wrong rows. Otherwise a constant row would fit any error.
bool rows_vary(const ErrorRegion& region);

using FitFunction = std::optional<Fit>(const DivergedTap& diverged, const ErrorRegion& region);

// copy_fits.cpp: the reference's values, taken from the wrong place.
FitFunction fit_other_sample, fit_earlier_tap, fit_moved_rows, fit_moved_columns, fit_partial_sum;
// linear_fits.cpp: the reference's values, scaled, shifted or rotated.
FitFunction fit_scale, fit_offset, fit_scale_and_offset, fit_row_scale, fit_shard_norm, fit_rotation;
// attention_fits.cpp: a different attention over the reference's queries, keys and values.
std::vector<Fit> attention_fits(const DivergedTap& diverged, const ErrorRegion& region);

}  // namespace lockstep::explain
