#include "perf/statistics.h"

#include <algorithm>
#include <random>

namespace lockstep {

double quantile(std::vector<double> values, double share) {
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::ptrdiff_t>(place);
  const auto lower = values.begin() + below;
  std::nth_element(values.begin(), lower, values.end());
  if (lower + 1 == values.end()) return *lower;
  return *lower +
         ((place - static_cast<double>(below)) * (*std::min_element(lower + 1, values.end()) - *lower));
}

Speedup speedup_of(const std::vector<double>& baseline, const std::vector<double>& candidate) {
  constexpr size_t kResamples = 2000;
  constexpr double kTail = 0.025;
  Speedup speedup{quantile(baseline, 0.5) / quantile(candidate, 0.5)};
  const size_t rounds = baseline.size();
  if (rounds < kLeastRounds) return speedup;

  std::mt19937_64 random(rounds);
  std::vector<double> factors(kResamples);
  std::vector<double> some_baseline(rounds);
  std::vector<double> some_candidate(rounds);
  for (double& factor : factors) {
    for (size_t i = 0; i < rounds; ++i) {
      const size_t round = random() % rounds;
      some_baseline[i] = baseline[round];
      some_candidate[i] = candidate[round];
    }
    factor = quantile(some_baseline, 0.5) / quantile(some_candidate, 0.5);
  }
  speedup.interval = {quantile(factors, kTail), quantile(factors, 1 - kTail)};
  return speedup;
}

}  // namespace lockstep
