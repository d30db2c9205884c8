#include "compare/scaled_error.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include <utility>
#include "compare/accumulator.h"
#include "compare/real_view.h"
#include "core/split_mix.h"

namespace lockstep {
namespace {

// Fewer elements than this say little about the scale of a channel.
constexpr int64_t kMinScaleElements = 4;
constexpr double kMinMask = 1024;

// Calls `visit(row, column, reference, variant, oracle)` for each element that is finite in all three,
// among the first `most`.
template <typename Visit>
void for_each_finite(std::array<const Array*, 3> arrays, int64_t columns, const Visit& visit,
                     int64_t most = INT64_MAX) {
  RealView reference(*arrays[0]);
  RealView variant(*arrays[1]);
  RealView oracle(*arrays[2]);
  const int64_t size = std::min(most, arrays[0]->size() * reals_per_element(*arrays[0]));
  for (int64_t start = 0, row = 0, column = 0; start < size; start += RealView::kBlock) {
    const Range block{start, std::min(size, start + RealView::kBlock)};
    const double* expected = reference.as_doubles(block);
    const double* actual = arrays[1] == arrays[0] ? expected : variant.as_doubles(block);
    const double* exact = arrays[2] == arrays[0] ? expected : oracle.as_doubles(block);
    for (int64_t i = 0; i < block.size(); ++i) {
      if (std::isfinite(expected[i]) && std::isfinite(actual[i]) && std::isfinite(exact[i]))
        visit(row, column, expected[i], actual[i], exact[i]);
      if (++column == columns) std::tie(row, column) = std::pair(row + 1, 0);
    }
  }
}

// A cheap test on a few elements, which spares an ordinary tensor the passes below.
bool has_one_scale(const Array& reference, const Summary& summary) {
  constexpr int64_t kSampled = 256;
  const int64_t size = reference.size() * reals_per_element(reference);
  RealView view(reference);
  std::vector<double> sizes;
  for (int64_t i = 0; i < std::min(size, kSampled); ++i) {
    const double value = view.at(size <= kSampled ? i : static_cast<int64_t>(split_mix::mix(i) % size));
    if (value != 0 && std::isfinite(value)) sizes.push_back(std::fabs(value));
  }
  const double largest = std::max(-summary.min, summary.max);
  if (sizes.empty()) return !(largest > 0);
  const auto decile = sizes.begin() + (std::ssize(sizes) / 10);
  std::ranges::nth_element(sizes, decile);
  // For normal values, the largest is 20 to 50 times the first decile, and the mean 6 times.
  return *decile < largest / 4 && largest < 96 * *decile && summary.mean_abs < 12 * *decile;
}

// Returns the least magnitude of each cluster that stands apart above the other elements, the largest first.
// Such a cluster is a mask constant or, `with_outliers`, a few elements of any size.
std::vector<double> large_clusters(const Array& reference, bool with_outliers) {
  constexpr int kGapOctaves = 4;
  constexpr int kWideGapOctaves = 10;
  constexpr int kOctaveOfOne = 1023;
  constexpr int64_t kManyElements = 16;
  struct Octave {
    int64_t count = 0;
    double least = HUGE_VAL;
    double most = 0;
  };
  std::vector<Octave> octaves(2048);
  for_each_finite({&reference, &reference, &reference}, 1, [&](auto, auto, double value, auto, auto) {
    const double size = std::fabs(value);
    Octave& octave = octaves[std::bit_cast<uint64_t>(size) >> 52U];
    octave = {octave.count + 1, std::min(octave.least, size), std::max(octave.most, size)};
  });
  std::vector<int> used;
  int64_t below = 0;
  for (int octave = 2047; octave > 0; --octave) {
    if (octaves[octave].count > 0) used.push_back(octave);
    below += octaves[octave].count;
  }
  // The zeros of an additive mask stand for scores of order one.
  if (octaves[0].count > 0 && !used.empty() && used.back() > kOctaveOfOne + kWideGapOctaves)
    used.push_back(kOctaveOfOne);

  std::vector<double> clusters;
  int64_t above = 0;
  for (size_t i = 0, top = 0; i + 1 < used.size(); ++i) {
    const Octave& octave = octaves[used[i]];
    above += octave.count;
    below -= octave.count;
    if (used[i] - used[i + 1] <= (below < kMinScaleElements ? kWideGapOctaves : kGapOctaves)) continue;
    // Masks that are added up give multiples of their constant, but a few outliers may be as close by chance.
    const bool is_constant = octaves[used[top]].most <= (above < kManyElements ? 1.25 : 4.25) * octave.least;
    // A mask that was scaled or summed along a row is no constant, but it is still far above any score.
    const bool is_mask = used[i] - used[i + 1] > kWideGapOctaves && octave.least >= kMinMask;
    const bool are_few = with_outliers && 3 * above <= below;
    if (!is_constant && !is_mask && !are_few) break;
    clusters.push_back(octave.least);
    top = i + 1;
    above = 0;
  }
  return clusters;
}

// Returns, for each slice of an axis, the factor on its squares that brings it near the smaller slices.
std::vector<double> slice_weights(const std::vector<double>& squares, int64_t elements_per_slice) {
  constexpr double kLargestSquare = 9;
  constexpr double kGap = 100;
  constexpr double kCoordinateSquare = 256;
  constexpr size_t kFewSlices = 16;
  std::vector<double> sorted = squares;
  std::erase(sorted, 0);
  std::vector<double> weights(squares.size(), 1);
  if (sorted.empty() || elements_per_slice < kMinScaleElements) return weights;
  std::ranges::sort(sorted);
  size_t typical = (sorted.size() - 1) / 5;
  // Fewer small slices count only as a group of their own, or as scores beside a few pixel coordinates. A
  // single one may just have a gate that is near zero, and then its error is far larger than its size
  // suggests.
  for (size_t i = typical; i-- > 0;) {
    const bool is_below_large = sorted[i + 1] >= kCoordinateSquare * static_cast<double>(elements_per_slice);
    const bool is_group = (sorted.size() <= kFewSlices && is_below_large) ||
                          (i >= 3 && sorted[i] <= kLargestSquare * sorted[i - 3]);
    if (is_group && sorted[i + 1] >= kGap * sorted[i]) typical = i;
  }
  for (size_t i = 0; i < squares.size(); ++i)
    weights[i] = std::min(1.0, kLargestSquare * sorted[typical] / squares[i]);
  return weights;
}

// The squared norms that the errors are computed from.
struct SquaredNorms {
  double reference = 0;
  double difference = 0;
  double oracle = 0;
  double reference_noise = 0;
  double variant_noise = 0;
  // The sum of the reference's fourth powers.
  double fourth = 0;

  static SquaredNorms of(double reference, double variant, double oracle) {
    const auto square = [](double x) { return x * x; };
    return {square(reference),          square(variant - reference), square(oracle),
            square(reference - oracle), square(variant - oracle),    square(square(reference))};
  }
  template <typename Combine>
  void merge(const SquaredNorms& other, double weight, Combine combine) {
    for (const auto norm : {&SquaredNorms::reference, &SquaredNorms::difference, &SquaredNorms::oracle,
                            &SquaredNorms::reference_noise, &SquaredNorms::variant_noise})
      this->*norm = combine(this->*norm, weight * other.*norm);
    fourth += weight * weight * other.fourth;
  }
  void add(const SquaredNorms& other, double weight = 1) { merge(other, weight, std::plus()); }
  // How many normal values would spread their norm over as many elements. With few, two equally noisy tensors
  // can differ widely by chance.
  int64_t effective_elements(int64_t elements) const {
    const double count = 3 * reference * reference / fourth;
    return count < static_cast<double>(elements) ? std::llround(count) : elements;
  }
  double noise_ratio(double epsilon) const {
    // Beside a mask, zeros may be off by the rounding of a score of order one.
    const double scale = oracle > 0 ? oracle : 1;
    return ratio_of_roots(variant_noise, std::max(reference_noise, epsilon * epsilon * scale));
  }
};

// Weights the rows by their position on each axis but the last, in turn.
void weight_rows(const Shape& shape, int64_t columns, std::vector<SquaredNorms>& rows) {
  int64_t stride = 1;
  for (int64_t axis = std::ssize(shape) - 2; axis >= 0; stride *= shape[axis--]) {
    if (shape[axis] == 1) continue;
    const auto slice_of = [&](int64_t row) { return row / stride % shape[axis]; };
    std::vector<double> squares(shape[axis]);
    for (int64_t row = 0; row < std::ssize(rows); ++row) squares[slice_of(row)] += rows[row].reference;
    const std::vector<double> weights = slice_weights(squares, std::ssize(rows) * columns / shape[axis]);
    for (int64_t row = 0; row < std::ssize(rows); ++row)
      rows[row].add(std::exchange(rows[row], {}), weights[slice_of(row)]);
  }
}

struct ScaledNorms {
  // Of the elements outside the clusters, after scaling: all of them, and the largest of any row.
  SquaredNorms all;
  SquaredNorms largest;
  // Of the reference alone.
  SquaredNorms unscaled;
  std::vector<SquaredNorms> by_cluster;
};

ScaledNorms scaled_norms(const Array& reference, const Array& variant, const Array& oracle,
                         int64_t elements) {
  const int64_t columns =
      (reference.shape().empty() ? 1 : reference.shape().back()) * reals_per_element(reference);

  // With enough rows, outliers are scaled with their channel, whose small elements share their noise.
  const std::vector<double> clusters = large_clusters(reference, elements / columns < kMinScaleElements);
  const double threshold = clusters.empty() ? HUGE_VAL : clusters.back();

  std::vector<double> squares(columns);
  for_each_finite({&reference, &reference, &reference}, columns,
                  [&](auto, int64_t column, double value, auto, auto) {
                    if (std::fabs(value) < threshold) squares[column] += value * value;
                  });
  const std::vector<double> weights = slice_weights(squares, elements / columns);

  std::vector<SquaredNorms> rows(elements / columns);
  SquaredNorms unscaled;
  std::vector<SquaredNorms> by_cluster(clusters.size());
  for_each_finite({&reference, &variant, &oracle}, columns,
                  [&](int64_t row, int64_t column, double expected, double actual, double exact) {
                    unscaled.add(SquaredNorms::of(expected, expected, expected));
                    if (std::fabs(expected) < threshold) {
                      rows[row].add(SquaredNorms::of(expected, actual, exact), weights[column]);
                      return;
                    }
                    const auto least =
                        std::ranges::lower_bound(clusters, std::fabs(expected), std::greater());
                    // A mask of `finfo(dtype).min` has another value in the oracle.
                    const double centre = std::fabs(exact / expected) > 2 ? expected : exact;
                    by_cluster[least - clusters.begin()].add(
                        SquaredNorms::of(expected / *least, actual / *least, centre / *least));
                  });
  weight_rows(reference.shape(), columns, rows);

  SquaredNorms all;
  SquaredNorms largest;
  SquaredNorms merged;
  for (int64_t row = 0, per_row = row_length(reference) / columns; row < std::ssize(rows); ++row) {
    all.add(rows[row]);
    merged.add(rows[row]);
    if ((row + 1) % per_row == 0)
      largest.merge(std::exchange(merged, {}), 1, [](double a, double b) { return std::max(a, b); });
  }

  return {all, largest, unscaled, std::move(by_cluster)};
}

}  // namespace

void add_element_error(const Array& reference, const Array& variant, const Array& oracle,
                       const Tolerance& tolerance, Figures& figures) {
  constexpr int64_t kMinRow = 256;
  // The largest of many errors varies more than their norm does.
  constexpr double kMargin = 3;
  if (row_length(reference) < kMinRow) return;
  const double largest = std::max(-figures.reference.min, figures.reference.max);
  const std::vector<double> masks =
      largest < kMinMask ? std::vector<double>() : large_clusters(reference, false);
  const double threshold = masks.empty() ? HUGE_VAL : masks.back();
  double noise = masks.empty() ? tolerance.epsilon * largest : 0;
  double error = 0;
  const auto add = [&](auto, auto, double expected, double actual, double exact) {
    if (std::fabs(expected) >= threshold) return;
    noise = std::max({noise, tolerance.epsilon * std::fabs(expected), std::fabs(expected - exact)});
    error = std::max(error, std::fabs(actual - exact));
  };
  // With the noise of their first elements alone, most tensors stay below their present ratio or well below
  // the limit.
  for (const int64_t most : {int64_t{0}, int64_t{1} << 18, INT64_MAX}) {
    for_each_finite({&reference, &variant, &oracle}, 1, add, most);
    const double harmless = kMargin * noise * std::max(figures.noise_ratio, tolerance.factor / 2);
    if (most < figures.elements && !(figures.max_difference > harmless)) return;
    if (most >= figures.elements) break;
  }
  if (noise == 0) return;
  figures.noise_ratio = std::fmax(figures.noise_ratio, error / noise / kMargin);
}

void add_scaled_error(const Array& reference, const Array& variant, const Array* oracle,
                      const Tolerance& tolerance, Figures& figures) {
  if (figures.elements < 2 || has_one_scale(reference, figures.reference)) return;
  const auto [all, largest, unscaled, by_cluster] =
      scaled_norms(reference, variant, oracle != nullptr ? *oracle : reference, figures.elements);
  const bool has_outliers = !by_cluster.empty();
  const double noise = ratio_of_roots(all.reference_noise, all.oracle);
  if (noise > tolerance.inconclusive_above && figures.reference_error <= tolerance.inconclusive_above) {
    // Tiny values that are nothing but rounding say nothing about the variant. Ordinary values beside far
    // larger ones do, so their noise is the tap's.
    const bool are_ordinary = all.reference > 1e-4 * static_cast<double>(figures.elements);
    if (are_ordinary && 1e4 * all.reference < unscaled.reference) figures.reference_error = noise;
    return;
  }
  // fmax() also replaces the NaN of a norm that overflowed.
  if (has_outliers && all.reference > 0)
    figures.relative_error = std::fmax(figures.relative_error, ratio_of_roots(all.difference, all.reference));
  if (oracle == nullptr) return;

  const auto chance = [&](const SquaredNorms& norms) {
    return tolerance.chance(norms.effective_elements(figures.elements)) / tolerance.chance(figures.elements);
  };
  double ratio =
      std::max(all.noise_ratio(tolerance.epsilon), largest.noise_ratio(tolerance.epsilon) / 2) / chance(all);
  double largest_noise = noise;
  for (const SquaredNorms& cluster : by_cluster) {
    ratio = std::max(ratio, cluster.noise_ratio(tolerance.epsilon) / chance(cluster));
    largest_noise = std::max(largest_noise, ratio_of_roots(cluster.reference_noise, cluster.oracle));
  }
  const bool overflowed = figures.reference_error == HUGE_VAL && figures.reference.not_finite > 0;
  const bool is_spoilt = has_outliers && !(figures.reference_error <= tolerance.inconclusive_above);
  figures.noise_ratio = is_spoilt ? ratio : std::fmax(figures.noise_ratio / chance(unscaled), ratio);
  if (has_outliers && !overflowed) figures.reference_error = largest_noise;
}

}  // namespace lockstep
