#pragma once

#include <optional>
#include <vector>

namespace lockstep {

// Interpolates between neighbours, as numpy does. `values` is not empty, and `share` is from 0 to 1.
double quantile(std::vector<double> values, double share);

// With fewer, even a side that wins every round may do so by chance more than one time in twenty.
inline constexpr int kLeastRounds = 6;

// The baseline's median time over the candidate's.
struct Speedup {
  struct Interval {
    double low = 0;
    double high = 0;
  };

  double factor = 1;
  // At 95%. Absent below kLeastRounds.
  std::optional<Interval> interval;
};

// Takes both sides' time in each round. The interval is a percentile bootstrap over whole rounds, so that
// what slows both sides of a round cancels. The same times give the same interval.
Speedup speedup_of(const std::vector<double>& baseline, const std::vector<double>& candidate);

// The share of the baseline's time that is saved.
inline double improvement_percent(double speedup) { return 100 * (1 - (1 / speedup)); }

}  // namespace lockstep
