#pragma once

// The guesses that patterns.cpp chooses from.

#include <cmath>
#include <limits>
#include <optional>
#include <string>

#include "explain/diverged_tap.h"

namespace lockstep::explain {

inline constexpr double kBoundless = std::numeric_limits<double>::infinity();

// A guess at how the wrong rows came about.
struct Fit {
  std::string name;
  std::string evidence;
  // The root mean square of what it leaves, over those rows.
  double residual = 0;
};

// What a residual may be for its guess to stand.
inline double residual_limit(const Damage& damage) { return std::min(4 * damage.noise, damage.error / 4); }

class Residual {
 public:
  void add(double got, double predicted) {
    squares_ += (got - predicted) * (got - predicted);
    ++count_;
  }
  void add(std::span<const double> got, std::span<const double> predicted) {
    for (size_t i = 0; i < got.size(); ++i) add(got[i], predicted[i]);
  }
  // Each number that was fitted could have absorbed one element's error.
  double value(int64_t fitted = 0) const {
    return count_ > fitted ? std::sqrt(squares_ / static_cast<double>(count_ - fitted)) : kBoundless;
  }

 private:
  double squares_ = 0;
  int64_t count_ = 0;
};

// Whether the wrong rows differ enough in the reference for one constant row not to fit anything.
bool rows_vary(const Damage& damage);

using Guess = std::optional<Fit>(const DivergedTap& scene, const Damage& damage);

// copy_fits.cpp: the right values from the wrong place.
Guess fit_other_sample, fit_earlier_tap, fit_moved_rows, fit_moved_columns, fit_partial_sum;
// linear_fits.cpp: the right values, scaled, shifted or turned.
Guess fit_scale, fit_offset, fit_scale_and_offset, fit_row_scale, fit_shard_norm, fit_rotation;
// attention_fits.cpp: another attention of the right queries, keys and values.
std::vector<Fit> attention_fits(const DivergedTap& scene, const Damage& damage);

}  // namespace lockstep::explain
