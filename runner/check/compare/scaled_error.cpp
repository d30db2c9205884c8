#include "compare/scaled_error.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>
#include <vector>

#include "compare/real_view.h"

namespace lockstep {
namespace {

// Fewer elements than this say little about the scale of a channel.
constexpr int64_t kMinScaleElements = 4;
constexpr double kMinMask = 1024;
constexpr int kGapOctaves = 4;
constexpr int kWideGapOctaves = 10;
constexpr int kOctaveOfOne = 1023;

// A cheap test on a few elements, which spares an ordinary tensor the passes below.
bool has_one_scale(std::vector<double> sizes, const Summary& summary) {
  std::erase_if(sizes, [](double size) { return size == 0 || !std::isfinite(size); });
  const double largest = std::max(-summary.min, summary.max);
  if (sizes.empty()) return !(largest > 0);
  const auto decile = sizes.begin() + (std::ssize(sizes) / 10);
  std::ranges::nth_element(sizes, decile);
  // For normal values, the largest is 20 to 50 times the first decile, and the mean 6 times.
  return *decile < largest / 4 && largest < 96 * *decile && summary.mean_abs < 12 * *decile;
}

// Returns the least magnitude of each cluster that stands apart above the other elements, the largest first.
// Such a cluster is a mask constant or, `with_outliers`, a few elements of any size.
std::vector<double> large_clusters(const std::vector<Octave>& octaves, bool with_outliers) {
  constexpr int64_t kManyElements = 16;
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

// False if large_clusters() can find no mask constant. `mask` is as PassSums::octave_mask.
bool may_have_masks(uint64_t mask, double largest) {
  constexpr int kKnownOctaves = 63;
  // A constant spans at most this many octaves.
  constexpr int kConstantOctaves = 4;
  const int above_masks = largest < kMinMask ? -1 : std::ilogb(largest / kMinMask);
  if (above_masks + kWideGapOctaves >= kKnownOctaves) return true;
  for (int octave = 0; octave < std::max(kConstantOctaves, above_masks + 1); ++octave) {
    if ((mask >> octave & 1U) == 0) continue;
    const int gap = std::countr_zero(mask >> (octave + 1)) + 1;
    if (gap > (octave < kConstantOctaves ? kGapOctaves : kWideGapOctaves)) return true;
  }
  return false;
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

// How many normal values would spread their norm over as many elements. With few, two equally noisy tensors
// can differ widely by chance.
int64_t effective_elements(const SquaredNorms& norms, int64_t elements) {
  const double count = 3 * norms.reference * norms.reference / norms.fourth;
  return count < static_cast<double>(elements) ? std::llround(count) : elements;
}

double noise_ratio_of(const SquaredNorms& norms, double epsilon) {
  // Beside a mask, zeros may be off by the rounding of a score of order one.
  const double scale = norms.oracle > 0 ? norms.oracle : 1;
  return ratio_of_roots(norms.variant_noise, std::max(norms.reference_noise, epsilon * epsilon * scale));
}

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

// Runs each pass over the reference at most once.
class ReferenceScale {
 public:
  ReferenceScale(const Measured& tensor, const Summary& summary)
      : tensor_(tensor), largest_(std::max(-summary.min, summary.max)) {}

  double largest() const { return largest_; }

  std::vector<double> clusters(bool with_outliers) {
    if (!with_outliers && !may_have_masks(all_columns().octave_mask, largest_)) return {};
    if (octaves_.empty()) octaves_ = tensor_.run({Pass::Kind::octaves}).octaves;
    return large_clusters(octaves_, with_outliers);
  }

  // The sum of each column's squares, without the clusters.
  std::vector<double> columns(const std::vector<double>& clusters) {
    return clusters.empty() ? all_columns().columns : columns_without(clusters).columns;
  }

 private:
  PassSums columns_without(const std::vector<double>& clusters) const {
    return tensor_.run({.kind = Pass::Kind::columns, .largest = largest_, .clusters = clusters});
  }
  const PassSums& all_columns() {
    return all_columns_ ? *all_columns_ : all_columns_.emplace(columns_without({}));
  }

  const Measured& tensor_;
  double largest_;
  std::optional<PassSums> all_columns_;
  std::vector<Octave> octaves_;
};

ScaledNorms scaled_norms(const Measured& tensor, ReferenceScale& scale, int64_t elements) {
  const int64_t columns =
      (tensor.shape.empty() ? 1 : tensor.shape.back()) * (is_complex(tensor.reference) ? 2 : 1);

  // With enough rows, outliers are scaled with their channel, whose small elements share their noise.
  Pass pass{.kind = Pass::Kind::rows, .clusters = scale.clusters(elements / columns < kMinScaleElements)};
  pass.weights = slice_weights(scale.columns(pass.clusters), elements / columns);
  PassSums sums = tensor.run(pass);
  std::vector<SquaredNorms> rows(elements / columns);
  for (const auto& [index, norms] : sums.rows) rows[index].add(norms);
  weight_rows(tensor.shape, columns, rows);

  SquaredNorms all;
  SquaredNorms largest;
  SquaredNorms merged;
  for (int64_t row = 0, per_row = row_length(tensor.shape, tensor.reference) / columns;
       row < std::ssize(rows); ++row) {
    all.add(rows[row]);
    merged.add(rows[row]);
    if ((row + 1) % per_row == 0)
      largest.merge(std::exchange(merged, {}), 1, [](double a, double b) { return std::max(a, b); });
  }

  return {all, largest, sums.unscaled, std::move(sums.by_cluster)};
}

void add_element_error(const Measured& tensor, ReferenceScale& scale, const Tolerance& tolerance,
                       Figures& figures) {
  constexpr int64_t kMinRow = 256;
  // The largest of many errors varies more than their norm does.
  constexpr double kMargin = 3;
  if (row_length(tensor.shape, tensor.reference) < kMinRow) return;
  Pass pass{Pass::Kind::largest, tolerance};
  if (!(scale.largest() < kMinMask)) pass.clusters = scale.clusters(false);
  double noise = pass.clusters.empty() ? tolerance.epsilon * scale.largest() : 0;
  double error = 0;
  // With the noise of their first elements alone, most tensors stay below their present ratio or well below
  // the limit.
  for (const int64_t most : {int64_t{0}, int64_t{1} << 18, INT64_MAX}) {
    pass.elements = most;
    const PassSums sums = most > 0 ? tensor.run(pass) : PassSums();
    noise = std::max(noise, sums.largest_noise);
    error = sums.largest_error;
    const double harmless = kMargin * noise * std::max(figures.noise_ratio, tolerance.factor / 2);
    if (most < figures.elements && !(figures.max_difference > harmless)) return;
    if (most >= figures.elements) break;
  }
  if (noise == 0) return;
  figures.noise_ratio = std::fmax(figures.noise_ratio, error / noise / kMargin);
}

void add_scaled_error(const Measured& tensor, ReferenceScale& scale, const Tolerance& tolerance,
                      Figures& figures) {
  const auto [all, largest, unscaled, by_cluster] = scaled_norms(tensor, scale, figures.elements);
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
  if (!tensor.has_oracle) return;

  const auto chance = [&](const SquaredNorms& norms) {
    return tolerance.chance(effective_elements(norms, figures.elements)) / tolerance.chance(figures.elements);
  };
  double ratio =
      std::max(noise_ratio_of(all, tolerance.epsilon), noise_ratio_of(largest, tolerance.epsilon) / 2) /
      chance(all);
  double largest_noise = noise;
  for (const SquaredNorms& cluster : by_cluster) {
    ratio = std::max(ratio, noise_ratio_of(cluster, tolerance.epsilon) / chance(cluster));
    largest_noise = std::max(largest_noise, ratio_of_roots(cluster.reference_noise, cluster.oracle));
  }
  const bool overflowed = figures.reference_error == HUGE_VAL && figures.reference.not_finite > 0;
  const bool is_spoilt = has_outliers && !(figures.reference_error <= tolerance.inconclusive_above);
  figures.noise_ratio = is_spoilt ? ratio : std::fmax(figures.noise_ratio / chance(unscaled), ratio);
  if (has_outliers && !overflowed) figures.reference_error = largest_noise;
}

}  // namespace

void add_scaled_errors(const Measured& tensor, std::vector<double> sampled, const Tolerance& tolerance,
                       Figures& figures) {
  if (figures.elements == 0) return;
  ReferenceScale scale(tensor, figures.reference);
  if (figures.elements > 1 && !has_one_scale(std::move(sampled), figures.reference))
    add_scaled_error(tensor, scale, tolerance, figures);
  if (tensor.has_oracle) add_element_error(tensor, scale, tolerance, figures);
}

}  // namespace lockstep
