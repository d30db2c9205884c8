#include "explain/patterns.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/format.h"
#include "explain/alignment_doubt.h"
#include "explain/fits.h"

namespace lockstep::explain {
namespace {

// These name different origins for the same values, so at most one may match.
constexpr std::array<FitFunction*, 4> kCopyFits{fit_other_sample, fit_moved_rows, fit_moved_columns,
                                                fit_earlier_tap};
// Simplest first, because several later fits include an earlier one as a special case.
constexpr std::array<FitFunction*, 8> kOtherFits{fit_partial_sum, fit_unreduced_term,   fit_scale,
                                                 fit_offset,      fit_scale_and_offset, fit_row_scale,
                                                 fit_shard_norm,  fit_rotation};

std::optional<Pattern> not_finite_in(const ErrorRegion& region) {
  int64_t count = 0;
  for (const GridRow& row : region.rows)
    count += std::ranges::count_if(row.actual(), [](double value) { return !std::isfinite(value); });
  if (count == 0) return std::nullopt;
  return Pattern{"not_finite", counted(count, "value") + " NaN or infinite on one side only"};
}

// Removes the zeroed rows from `region`, since the remaining rows may have another pattern.
std::optional<Pattern> take_zeros(const DivergedTap& diverged, ErrorRegion& region) {
  const auto is_zero = [&](const GridRow& row) {
    const std::span<const double> actual = row.actual();
    for (size_t i = 0; i < actual.size(); ++i) {
      if (region.columns[i] && actual[i] != 0) return false;
    }
    return true;
  };
  ErrorRegion zeros;
  std::ranges::copy_if(region.rows, std::back_inserter(zeros.rows), is_zero);
  zeros.columns = region.columns;
  // A few zeros can occur by chance, for example after a ReLU.
  if (zeros.rows.empty() || std::ranges::count(region.columns, true) < 4 || region.error < 4 * region.noise)
    return std::nullopt;
  const std::string where = region_text(diverged.front(), zeros);
  std::vector<GridRow> rest = region.rows;
  std::erase_if(rest, is_zero);
  region = ErrorRegion::of(diverged, std::move(rest), Rule::calibrated);
  return Pattern{"zeroed", "exactly zero, where the reference is not: " + where};
}

std::optional<Pattern> best_of(const std::vector<Fit>& fits, const ErrorRegion& region) {
  const double limit = residual_limit(region);
  double best_residual = limit;
  for (const Fit& fit : fits) best_residual = std::min(best_residual, fit.residual);
  // A simpler fit wins unless a later one is clearly better.
  for (const Fit& fit : fits) {
    if (fit.residual <= std::min(limit, (2 * best_residual) + (region.noise / 4)))
      return Pattern{fit.name, fit.evidence, fit.residual / region.error};
  }
  return std::nullopt;
}

std::optional<Pattern> odd_replica(const DivergedTap& diverged, const ErrorRegion& region) {
  std::set<int> wrong;
  std::set<int> right;
  for (const GridRow& row : region.rows) {
    bool has_right_replica = false;
    for (const TapGrid::RankPiece& piece : row.grid->pieces) {
      if (piece.replica.empty() || !piece.rows[row.index]) continue;
      const GridRow replica_row{row.grid, &piece.replica, row.index};
      Residual residual;
      residual.add(replica_row.actual(), replica_row.expected());
      const bool is_right = residual.value() <= residual_limit(region);
      if (is_right) right.insert(piece.rank);
      if (std::ranges::equal(replica_row.actual(), row.actual())) wrong.insert(piece.rank);
      has_right_replica = has_right_replica || is_right;
    }
    if (!has_right_replica) return std::nullopt;
  }
  std::erase_if(right, [&](int rank) { return wrong.contains(rank); });
  if (right.empty() || wrong.empty() || diverged.run.cell.layout.ranks() == 1) return std::nullopt;
  return Pattern{
      "odd_replica",
      fmt::format("the replica on {} is wrong, and the one on {} matches the reference",
                  rank_list({wrong.begin(), wrong.end()}), rank_list({right.begin(), right.end()}))};
}

// True if some value is off by more than rounding. The RMS hides that in a wide row, or beside an outlier.
bool has_peak(const GridRow& row, double epsilon) {
  std::vector<double> sizes;
  for (const double value : row.expected()) sizes.push_back(std::fabs(value));
  const auto median = sizes.begin() + (std::ssize(sizes) / 2);
  std::ranges::nth_element(sizes, median);
  // Half types mostly accumulate in float32, so they gather fewer roundings.
  const double allowed = (epsilon < 1e-4 ? 64 : 16) * epsilon;
  return !std::ranges::equal(row.actual(), row.expected(), [&](double actual, double expected) {
    return std::fabs(actual - expected) <= allowed * std::max(*median, std::fabs(expected));
  });
}

// A larger error that is gone in float32 may be rounding too, but also a bug in a half-precision kernel.
std::optional<Pattern> only_rounding(const DivergedTap& diverged, const ErrorRegion& region,
                                     const std::vector<Fit>& fits) {
  // `calibrated` has already found more than rounding, so only a passing twin can show that precision is the
  // cause.
  if (diverged.tolerance.rule == Rule::calibrated && !diverged.run.twin_agreed) return std::nullopt;
  const double size = region.error / region.noise;
  const auto explains_much = [&](const Fit& fit) { return fit.residual < 0.8 * region.error; };
  const auto is_far_off = [&](const GridRow& row) { return has_peak(row, diverged.tolerance.epsilon); };
  if (!(size <= 4) || std::ranges::any_of(fits, explains_much) ||
      std::ranges::any_of(region.rows, is_far_off))
    return std::nullopt;
  const std::string wider = diverged.tolerance.epsilon < 1e-4 ? "float64" : "float32";
  return Pattern{"rounding",
                 fmt::format("the error is {:.2g} times the rounding of {}, has no known structure{}", size,
                             name_of(diverged.front().dtype),
                             diverged.run.twin_agreed ? ", and is gone in " + wider : "")};
}

std::vector<Fit> all_fits(const DivergedTap& diverged, const ErrorRegion& region) {
  if (!has_enough_values(region, 0)) return {};
  // Attention fits come first: they have few free parameters and are more specific.
  std::vector<Fit> fits = attention_fits(diverged, region);
  std::vector<Fit> copies;
  for (FitFunction* fit_function : kCopyFits) {
    std::optional<Fit> fit = fit_function(diverged, region);
    if (fit && fit->residual <= residual_limit(region)) copies.push_back(std::move(*fit));
  }
  if (copies.size() == 1) fits.push_back(std::move(copies.front()));
  for (FitFunction* fit_function : kOtherFits) {
    if (std::optional<Fit> fit = fit_function(diverged, region)) fits.push_back(std::move(*fit));
  }
  return fits;
}

}  // namespace

std::vector<Pattern> find_patterns(const DivergedTap& diverged) {
  if (!alignment_doubt(diverged).empty()) return {};
  ErrorRegion region = find_error_region(diverged, Rule::calibrated);
  if (auto found = not_finite_in(region)) return {std::move(*found)};
  std::vector<Pattern> patterns;
  if (auto found = take_zeros(diverged, region)) patterns.push_back(std::move(*found));
  if (region.rows.empty()) return patterns;

  const std::vector<Fit> fits = all_fits(diverged, region);
  std::optional<Pattern> found = best_of(fits, region);
  if (!found) found = odd_replica(diverged, region);
  if (!found && patterns.empty()) found = only_rounding(diverged, region, fits);
  if (found) patterns.push_back(std::move(*found));
  return patterns;
}

}  // namespace lockstep::explain
