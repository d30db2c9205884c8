// Quantiles, and the confidence interval of a speedup.
#pragma once

#include <optional>
#include <vector>

namespace lockstep {

// Interpolates linearly, as numpy does. `values` must not be empty, and `share` is from 0 to 1.
double quantile(std::vector<double> values, double share);

// With fewer rounds, one side can win all of them by chance more than 5% of the time.
inline constexpr int kLeastRounds = 6;

// The baseline's median time divided by the candidate's.
struct Speedup {
  struct Interval {
    double low = 0;
    double high = 0;
  };

  double factor = 1;
  // The 95% confidence interval. Absent with fewer than kLeastRounds rounds.
  std::optional<Interval> interval;
};

// Takes each side's time per round. The interval is a percentile bootstrap over whole rounds, so that noise
// common to both sides cancels. It is deterministic: the same times give the same interval.
Speedup speedup_of(const std::vector<double>& baseline, const std::vector<double>& candidate);

// The percentage of the baseline's time that the candidate saves.
inline double improvement_percent(double speedup) { return 100 * (1 - (1 / speedup)); }

}  // namespace lockstep
