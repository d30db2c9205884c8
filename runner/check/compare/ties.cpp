#include "compare/ties.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "compare/measure.h"
#include "compare/median.h"

namespace lockstep {

bool differs_by_pixel_rounding(const Array& reference, const Array& variant, const Array& noisy,
                               const Tolerance& tolerance) {
  // Even where the noise flips no pixel, chance may flip a few.
  constexpr double kFlipsByChance = 4;
  constexpr int64_t kMinAudioSamples = 256;
  const bool is_audio = reference.dtype() == DType::int16 && reference.size() >= kMinAudioSamples;
  if ((reference.dtype() != DType::uint8 && !is_audio) || variant.dtype() != reference.dtype()) return false;
  const Figures own = measure(reference, variant, std::nullopt, {}, {.with_median = false});
  const Figures noise = measure(reference, noisy, std::nullopt, {}, {.with_median = false});
  if (own.reference.max - own.reference.min < kMinPixelLevels) return false;

  // A pixel flips with a chance equal to its error in levels, so the mean difference estimates that error.
  // In half precision real pixels flip often enough to measure it. Labels flip seldom, but to any other
  // value.
  const double floor =
      tolerance.epsilon > epsilon_of(DType::float32) ? 0 : tolerance.epsilon * own.reference.mean_abs;
  const double levels = std::max(noise.mean_difference, floor);
  const double noisiest = tolerance.inconclusive_above * std::max(own.reference.max, kMinPixelLevels);
  if (levels > noisiest || noise.max_difference > 2 + noisiest) return false;
  const double largest = 1 + (2 * tolerance.factor * std::max(noise.max_difference - 1, levels));
  return own.max_difference <= largest &&
         own.mean_difference <=
             (tolerance.factor * levels) + (kFlipsByChance / static_cast<double>(own.elements));
}

bool picks_tied_scores(const Array& reference, const Array& variant, const Array& scores,
                       const std::function<int64_t(int64_t)>& row_of, TieMargin margin) {
  constexpr int64_t kMaxTied = 6;
  const int64_t width = scores.shape().back();
  const Array rows = scores.reshaped({scores.size() / width, width});
  const std::array picks{reference.cast(DType::int64), variant.cast(DType::int64)};
  std::vector<double> sizes(width);
  for (int64_t i = 0; i < reference.size(); ++i) {
    const Array wide = rows.take(0, {{row_of(i), row_of(i) + 1}}).cast(DType::float64);
    const std::span<const double> row = wide.as<const double>();
    const double best = std::ranges::max(row);
    std::ranges::transform(row, sizes.begin(),
                           [&](double score) { return std::isfinite(score) ? std::fabs(score) : 0; });
    // The size of a mask constant says nothing about the noise of the scores.
    const double typical = std::max(std::fabs(best), std::min(median_of(sizes), 16.0));
    const auto is_tied = [&](double score) {
      return best - score <= std::min(margin.absolute, margin.relative * typical);
    };
    for (const Array& each : picks) {
      const int64_t pick = each.as<const int64_t>()[i];
      if (pick < 0 || pick >= width || !is_tied(row[pick])) return false;
    }
    // Any index is tied in a mask or in a row of zeros, but those are no scores.
    const bool has_flipped = picks[0].as<const int64_t>()[i] != picks[1].as<const int64_t>()[i];
    const int64_t tied = std::ranges::count_if(row, is_tied);
    if (has_flipped && (best == 0 || tied > kMaxTied || (tied == width && width > 2))) return false;
  }
  return true;
}

}  // namespace lockstep
