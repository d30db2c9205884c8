#include "explain/diverged_tap.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "cases/patch_precision.h"

namespace lockstep::explain {
namespace {

constexpr size_t kMostSamplesLoaded = 8;

void zero_what_is_not_compared(TapGrid& grid) {
  std::vector<TapGrid::Values*> variants{&grid.variant};
  for (TapGrid::Part& part : grid.parts) {
    if (!part.own.empty()) variants.push_back(&part.own);
  }
  for (size_t i = 0; i < grid.reference.size(); ++i) {
    const bool is_real = grid.real_columns[i % grid.columns];
    if (!grid.oracle.empty() && !std::isfinite(grid.oracle[i])) grid.oracle[i] = grid.reference[i];
    if (is_real && std::isfinite(grid.reference[i])) continue;
    for (TapGrid::Values* values : variants)
      (*values)[i] = is_real ? gap_between((*values)[i], grid.reference[i]) : 0;
    grid.reference[i] = 0;
    if (!grid.oracle.empty()) grid.oracle[i] = 0;
  }
}

std::vector<Row> real_rows_of(const DivergedTap& scene) {
  std::vector<Row> rows;
  for (const TapGrid& grid : scene.grids) {
    for (int64_t index = 0; index < grid.rows; ++index) {
      const auto first = std::ssize(rows);
      for (const TapGrid::Values* version : grid.versions()) {
        const Row row{&grid, version, index};
        const auto is_same = [&](const Row& other) { return std::ranges::equal(other.got(), row.got()); };
        if (grid.real_rows[index] && std::none_of(rows.begin() + first, rows.end(), is_same))
          rows.push_back(row);
      }
    }
  }
  return rows;
}

double noise_of(std::span<const Row> rows, double epsilon) {
  // Without an oracle: what a few layers' rounding comes to. Half types mostly sum in float32.
  const double epsilons_unmeasured = epsilon < 1e-4 ? 4 : 1;
  double size = 0;
  double off = 0;
  for (const Row& row : rows) {
    const std::span<const double> expected = row.expected();
    const bool has_oracle = !row.grid->oracle.empty();
    const std::span<const double> oracle = has_oracle ? row.in(row.grid->oracle) : expected;
    for (size_t i = 0; i < expected.size(); ++i) {
      size += std::pow(expected[i] * (has_oracle ? 1 : epsilons_unmeasured), 2);
      off += std::pow(expected[i] - oracle[i], 2);
    }
  }
  const double count = rows.empty() ? 1 : static_cast<double>(std::ssize(rows) * rows.front().grid->columns);
  return std::sqrt(std::max(off, size * epsilon * epsilon) / count);
}

// An element's squared error in units of what is allowed. The other rules know only right and wrong.
double excess_of(double got, double expected, double noise, const Tolerance& tolerance, Rule rule) {
  const double gap = gap_between(got, expected);
  if (gap == 0) return 0;
  if (rule == Rule::calibrated) return std::pow(gap / (tolerance.factor * noise), 2);
  const bool is_close =
      rule == Rule::allclose && gap <= tolerance.atol + (tolerance.rtol * std::fabs(expected));
  return is_close ? 0 : std::numeric_limits<double>::infinity();
}

// `levels` are mean excesses. A weak error that lies everywhere must not look confined to where it peaks.
std::vector<bool> over_the_limit(const std::vector<double>& levels) {
  const double limit = levels.empty() ? 1 : std::min(1.0, std::ranges::max(levels) / 16);
  std::vector<bool> over(levels.size());
  for (size_t i = 0; i < levels.size(); ++i) over[i] = levels[i] > limit;
  return over;
}

}  // namespace

Examined::Examined(const ComparedFiles& files, const Case& its_case, Cell its_cell, bool twin_agrees)
    : reader(files),
      test_case(its_case),
      cell(std::move(its_cell)),
      twin_agreed(twin_agrees),
      rows(reader.figures()) {}

std::vector<std::string> DivergedTap::taps_before(size_t most) const {
  std::vector<std::string> taps;
  for (auto row = std::ranges::find(run.rows, tap, &TapRow::tap);
       row != run.rows.begin() && taps.size() < most;) {
    --row;
    if (row->figures.elements > 0 && (taps.empty() || taps.back() != row->tap)) taps.push_back(row->tap);
  }
  return taps;
}

std::optional<DivergedTap> scene_of(const Examined& run, const std::string& tap,
                                    std::vector<int64_t> diverged_samples) {
  DivergedTap scene{run, tap, std::move(diverged_samples)};
  std::vector<int64_t> samples = scene.diverged_samples;
  samples.resize(std::min(samples.size(), kMostSamplesLoaded / 2));
  std::set<int64_t> seen;
  // A sample's batch joins the list as it is read.
  for (size_t i = 0; i < samples.size() && scene.grids.size() < kMostSamplesLoaded; ++i) {
    std::optional<TapGrid> grid =
        seen.insert(samples[i]).second ? run.reader.grid(tap, samples[i]) : std::nullopt;
    if (!grid && i == 0) return std::nullopt;
    if (!grid || (i > 0 && grid->shape != scene.front().shape)) continue;
    for (int64_t sample = grid->batch.begin; sample < grid->batch.end; ++sample) samples.push_back(sample);
    zero_what_is_not_compared(*grid);
    scene.grids.push_back(std::move(*grid));
  }
  if (scene.grids.empty()) return std::nullopt;
  std::ranges::sort(scene.grids, {}, &TapGrid::sample);
  const Precisions sides = precisions_of(run.test_case, run.cell);
  scene.tolerance = tolerance_for(run.test_case.patches.at(run.cell.patch).check, sides.reference,
                                  sides.variant, scene.front().dtype);
  // The reference's own cell is judged bit for bit, whatever the case's rule.
  if (scene.front().oracle.empty() && scene.tolerance.rule == Rule::calibrated)
    scene.tolerance.rule = Rule::bitwise;
  return scene;
}

Damage Damage::of(const DivergedTap& scene, std::vector<Row> rows, Rule rule) {
  Damage damage{std::move(rows)};
  damage.noise = noise_of(damage.rows, scene.tolerance.epsilon);
  const auto count = static_cast<double>(damage.rows.size());
  std::vector<double> levels(scene.front().columns);
  for (const Row& row : damage.rows) {
    const std::span<const double> got = row.got();
    const std::span<const double> expected = row.expected();
    for (size_t i = 0; i < levels.size(); ++i) {
      levels[i] += excess_of(got[i], expected[i], damage.noise, scene.tolerance, rule) / count;
      damage.error += std::pow(gap_between(got[i], expected[i]), 2) / count;
    }
  }
  damage.error = std::sqrt(damage.error / static_cast<double>(levels.size()));
  damage.columns = over_the_limit(levels);
  return damage;
}

bool Damage::reaches(const TapGrid::Part& part) const {
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i] && part.columns[i]) return true;
  }
  return false;
}

std::vector<Range> Damage::row_ranges() const {
  std::vector<bool> wrong(rows.empty() ? 0 : rows.front().grid->rows);
  for (const Row& row : rows) wrong[row.index] = true;
  return ranges_where(wrong);
}

Damage find_damage(const DivergedTap& scene, Rule rule) {
  const std::vector<Row> all = real_rows_of(scene);
  const double common_noise = noise_of(all, scene.tolerance.epsilon);
  std::vector<double> levels(all.size());
  for (size_t r = 0; r < all.size(); ++r) {
    const double noise = std::max(common_noise, noise_of({&all[r], 1}, scene.tolerance.epsilon));
    const std::span<const double> got = all[r].got();
    const std::span<const double> expected = all[r].expected();
    for (size_t i = 0; i < got.size(); ++i)
      levels[r] +=
          excess_of(got[i], expected[i], noise, scene.tolerance, rule) / static_cast<double>(got.size());
  }
  const std::vector<bool> is_wrong = over_the_limit(levels);
  std::vector<Row> wrong;
  for (size_t r = 0; r < all.size(); ++r) {
    if (is_wrong[r]) wrong.push_back(all[r]);
  }
  return Damage::of(scene, std::move(wrong), rule);
}

}  // namespace lockstep::explain
