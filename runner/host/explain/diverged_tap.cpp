#include "explain/diverged_tap.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "cases/patch_precision.h"

namespace lockstep::explain {
namespace {

constexpr size_t kMaxSamplesLoaded = 8;

std::vector<TapGrid::Values*> variants_of(TapGrid& grid) {
  std::vector<TapGrid::Values*> variants{&grid.variant};
  for (TapGrid::RankPiece& piece : grid.pieces) {
    if (!piece.replica.empty()) variants.push_back(&piece.replica);
  }
  return variants;
}

// The rounding of a mask's -1e9 or of an outlier channel would hide every other error, or be taken for it.
void zero_agreeing_outliers(TapGrid& grid, double epsilon) {
  constexpr double kOutlierRatio = 128;
  std::vector<double> sizes;
  for (const double value : grid.reference) {
    if (value != 0) sizes.push_back(std::fabs(value));
  }
  if (sizes.empty()) return;
  // The lower quartile, since half of a causal mask is outliers.
  const auto typical = sizes.begin() + (std::ssize(sizes) / 4);
  std::ranges::nth_element(sizes, typical);
  const std::vector<TapGrid::Values*> variants = variants_of(grid);
  for (size_t i = 0; i < grid.reference.size(); ++i) {
    const double size = std::fabs(grid.reference[i]);
    const auto agrees = [&](const TapGrid::Values* values) {
      return abs_difference((*values)[i], grid.reference[i]) <= 4 * epsilon * size;
    };
    if (size < kOutlierRatio * std::max(1.0, *typical) || !std::ranges::all_of(variants, agrees)) continue;
    for (TapGrid::Values* values : variants) (*values)[i] = 0;
    grid.reference[i] = 0;
    if (!grid.oracle.empty()) grid.oracle[i] = 0;
  }
}

void zero_uncompared_values(TapGrid& grid) {
  const std::vector<TapGrid::Values*> variants = variants_of(grid);
  for (size_t i = 0; i < grid.reference.size(); ++i) {
    const bool is_real = grid.real_columns[i % grid.columns];
    if (!grid.oracle.empty() && !std::isfinite(grid.oracle[i])) grid.oracle[i] = grid.reference[i];
    if (is_real && std::isfinite(grid.reference[i])) continue;
    for (TapGrid::Values* values : variants)
      (*values)[i] = is_real ? abs_difference((*values)[i], grid.reference[i]) : 0;
    grid.reference[i] = 0;
    if (!grid.oracle.empty()) grid.oracle[i] = 0;
  }
}

std::vector<GridRow> real_rows_of(const DivergedTap& diverged) {
  std::vector<GridRow> rows;
  for (const TapGrid& grid : diverged.grids) {
    for (int64_t index = 0; index < grid.rows; ++index) {
      const auto first = std::ssize(rows);
      for (const TapGrid::Values* values : grid.replicas()) {
        const GridRow row{&grid, values, index};
        const auto is_same = [&](const GridRow& other) {
          return std::ranges::equal(other.actual(), row.actual());
        };
        if (grid.real_rows[index] && std::none_of(rows.begin() + first, rows.end(), is_same))
          rows.push_back(row);
      }
    }
  }
  return rows;
}

double rounding_noise(std::span<const GridRow> rows, double epsilon) {
  // Without an oracle, assume the rounding of a few layers. Half types mostly accumulate in float32.
  const double assumed_epsilons = epsilon < 1e-4 ? 4 : 1;
  double size = 0;
  double oracle_squares = 0;
  for (const GridRow& row : rows) {
    const std::span<const double> expected = row.expected();
    const bool has_oracle = !row.grid->oracle.empty();
    const std::span<const double> oracle = has_oracle ? row.in(row.grid->oracle) : expected;
    for (size_t i = 0; i < expected.size(); ++i) {
      size += std::pow(expected[i] * (has_oracle ? 1 : assumed_epsilons), 2);
      oracle_squares += std::pow(expected[i] - oracle[i], 2);
    }
  }
  const double count = rows.empty() ? 1 : static_cast<double>(std::ssize(rows) * rows.front().grid->columns);
  return std::sqrt(std::max(oracle_squares, size * epsilon * epsilon) / count);
}

// Returns an element's squared error relative to the allowed error. Rules other than `calibrated` give 0 or
// infinity.
double squared_error_ratio(double actual, double expected, double noise, const Tolerance& tolerance,
                           Rule rule) {
  const double gap = abs_difference(actual, expected);
  if (gap == 0) return 0;
  if (rule == Rule::calibrated) return std::pow(gap / (tolerance.factor * noise), 2);
  const bool is_close =
      rule == Rule::allclose && gap <= tolerance.atol + (tolerance.rtol * std::fabs(expected));
  return is_close ? 0 : std::numeric_limits<double>::infinity();
}

// `levels` are means of squared_error_ratio(). The limit drops with the peak, so that a weak error that is
// everywhere does not look local.
std::vector<bool> over_the_limit(const std::vector<double>& levels) {
  const double limit = levels.empty() ? 1 : std::min(1.0, std::ranges::max(levels) / 16);
  std::vector<bool> over(levels.size());
  for (size_t i = 0; i < levels.size(); ++i) over[i] = levels[i] > limit;
  return over;
}

}  // namespace

std::vector<int64_t> ComparedRun::diverged_samples(const std::string& tap) const {
  std::vector<int64_t> samples;
  for (const TapRow& row : rows) {
    if (row.tap == tap && row.state == TapState::diverged) samples.push_back(row.sample);
  }
  return samples;
}

bool is_only_misplaced(const TapRow& row) {
  return row.state == TapState::diverged && row.figures.elements > 0 && row.figures.new_not_finite == 0 &&
         std::isnan(row.figures.relative_error);
}

std::vector<std::string> DivergedTap::taps_before(size_t limit) const {
  std::vector<std::string> taps;
  for (auto row = std::ranges::find(run.rows, tap, &TapRow::tap);
       row != run.rows.begin() && taps.size() < limit;) {
    --row;
    if (row->figures.elements > 0 && (taps.empty() || taps.back() != row->tap)) taps.push_back(row->tap);
  }
  return taps;
}

std::optional<DivergedTap> load_diverged_tap(const ComparedRun& run, const std::string& tap) {
  DivergedTap diverged{run, tap, run.diverged_samples(tap)};
  std::vector<int64_t> samples = diverged.diverged_samples;
  samples.resize(std::min(samples.size(), kMaxSamplesLoaded / 2));
  diverged.is_by_jitter = std::ranges::any_of(run.rows, [&](const TapRow& row) {
    return row.tap == tap && row.figures.noise == NoiseMeasure::jitter;
  });
  std::set<int64_t> seen;
  // The other samples of each batch are appended during the loop.
  for (size_t i = 0; i < samples.size() && diverged.grids.size() < kMaxSamplesLoaded; ++i) {
    std::optional<TapGrid> grid =
        seen.insert(samples[i]).second ? run.reader.grid(tap, samples[i]) : std::nullopt;
    if (!grid && i == 0) return std::nullopt;
    if (!grid || (i > 0 && grid->shape != diverged.front().shape)) continue;
    for (int64_t sample = grid->batch.begin; sample < grid->batch.end; ++sample) samples.push_back(sample);
    // Jitter was used because the oracle's distance is not the noise.
    if (diverged.is_by_jitter) grid->oracle.clear();
    zero_uncompared_values(*grid);
    diverged.grids.push_back(std::move(*grid));
  }
  if (diverged.grids.empty()) return std::nullopt;
  std::ranges::sort(diverged.grids, {}, &TapGrid::sample);
  const Precisions sides = precisions_of(run.test_case, run.cell);
  diverged.tolerance = tolerance_for(run.test_case.patches.at(run.cell.patch).check, sides.reference,
                                     sides.variant, diverged.front().dtype);
  // A cell equal to the reference's has no oracle, and is compared bitwise under any rule.
  if (diverged.front().oracle.empty() && !diverged.is_by_jitter &&
      diverged.tolerance.rule == Rule::calibrated)
    diverged.tolerance.rule = Rule::bitwise;
  if (diverged.tolerance.rule == Rule::calibrated) {
    for (TapGrid& grid : diverged.grids) zero_agreeing_outliers(grid, diverged.tolerance.epsilon);
  }
  return diverged;
}

ErrorRegion ErrorRegion::of(const DivergedTap& diverged, std::vector<GridRow> rows, Rule rule) {
  ErrorRegion region{std::move(rows)};
  region.noise = rounding_noise(region.rows, diverged.tolerance.epsilon);
  const auto count = static_cast<double>(region.rows.size());
  std::vector<double> levels(diverged.front().columns);
  for (const GridRow& row : region.rows) {
    const std::span<const double> actual = row.actual();
    const std::span<const double> expected = row.expected();
    for (size_t i = 0; i < levels.size(); ++i) {
      levels[i] +=
          squared_error_ratio(actual[i], expected[i], region.noise, diverged.tolerance, rule) / count;
      region.error += std::pow(abs_difference(actual[i], expected[i]), 2) / count;
    }
  }
  region.error = std::sqrt(region.error / static_cast<double>(levels.size()));
  region.columns = over_the_limit(levels);
  return region;
}

bool ErrorRegion::overlaps(const TapGrid::RankPiece& piece) const {
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i] && piece.columns[i]) return true;
  }
  return false;
}

std::vector<bool> ErrorRegion::row_flags() const {
  std::vector<bool> wrong(rows.empty() ? 0 : rows.front().grid->rows);
  for (const GridRow& row : rows) wrong[row.index] = true;
  return wrong;
}

ErrorRegion find_error_region(const DivergedTap& diverged, Rule rule) {
  const std::vector<GridRow> all = real_rows_of(diverged);
  const double common_noise = rounding_noise(all, diverged.tolerance.epsilon);
  std::vector<double> levels(all.size());
  for (size_t r = 0; r < all.size(); ++r) {
    const double noise = std::max(common_noise, rounding_noise({&all[r], 1}, diverged.tolerance.epsilon));
    const std::span<const double> actual = all[r].actual();
    const std::span<const double> expected = all[r].expected();
    for (size_t i = 0; i < actual.size(); ++i)
      levels[r] += squared_error_ratio(actual[i], expected[i], noise, diverged.tolerance, rule) /
                   static_cast<double>(actual.size());
  }
  const std::vector<bool> is_wrong = over_the_limit(levels);
  std::vector<GridRow> wrong;
  for (size_t r = 0; r < all.size(); ++r) {
    if (is_wrong[r]) wrong.push_back(all[r]);
  }
  return ErrorRegion::of(diverged, std::move(wrong), rule);
}

}  // namespace lockstep::explain
