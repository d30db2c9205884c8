#include "explain/patterns.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/format.h"
#include "explain/fits.h"

namespace lockstep::explain {
namespace {

// Simplest first, because several later fits include an earlier one as a special case.
constexpr std::array<FitFunction*, 11> kFitFunctions{
    fit_other_sample, fit_moved_rows,       fit_moved_columns, fit_earlier_tap, fit_partial_sum, fit_scale,
    fit_offset,       fit_scale_and_offset, fit_row_scale,     fit_shard_norm,  fit_rotation};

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
  const std::vector<Range> columns = ranges_where(region.columns);
  // A few zeros can occur by chance, for example after a ReLU.
  if (zeros.rows.empty() || total_size(columns) < 4 || region.error < 4 * region.noise) return std::nullopt;
  std::string where = named_ranges(row_noun(diverged.front()), zeros.row_ranges());
  if (2 * total_size(columns) <= diverged.front().columns)
    where = fmt::format("{} of {}", named_ranges("channel", columns), where);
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

// Placement inference accepts an unreduced sum as a valid partial sum, so a missing all-reduce shows only in
// the next tap.
std::optional<Pattern> unreduced_before(const DivergedTap& diverged) {
  const int64_t sample = diverged.diverged_samples.front();
  const auto is_sum = [&](const std::string& tap) {
    const ShardMap* shard_map = diverged.run.reader.shard_maps().find(tap, sample);
    return shard_map != nullptr && !shard_map->later_terms.empty();
  };
  const std::vector<std::string> before = diverged.taps_before(1);
  const bool ranks_differ = is_sum(diverged.tap) || diverged.front().replicas().size() > 1;
  // In a backward, the tap before need not be the one that this one is computed from.
  if (!is_forward(diverged.tap) || before.empty() || !is_sum(before.front()) || !ranks_differ)
    return std::nullopt;
  return Pattern{
      "partial_sum",
      fmt::format(
          "{}, just before it, agrees only when summed over the ranks, and here the ranks still differ",
          before.front())};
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

std::optional<Pattern> only_rounding(const DivergedTap& diverged, const ErrorRegion& region,
                                     const std::vector<Fit>& fits) {
  // A long sum in half precision can reach this ratio. A bug in a half-precision kernel usually exceeds it.
  constexpr double kMaxRatioWithTwin = 32;
  // `calibrated` has already found more than rounding, so only a passing twin can show that precision is the
  // cause.
  if (diverged.tolerance.rule == Rule::calibrated && !diverged.run.twin_agreed) return std::nullopt;
  const double size = region.error / region.noise;
  const auto explains_much = [&](const Fit& fit) { return fit.residual < 0.8 * region.error; };
  if (!(size <= (diverged.run.twin_agreed ? kMaxRatioWithTwin : 4)) ||
      std::ranges::any_of(fits, explains_much))
    return std::nullopt;
  const std::string wider = diverged.tolerance.epsilon < 1e-4 ? "float64" : "float32";
  return Pattern{"rounding",
                 fmt::format("the error is {:.2g} times the rounding of {}, has no known structure{}", size,
                             name_of(diverged.front().dtype),
                             diverged.run.twin_agreed ? ", and is gone in " + wider : "")};
}

}  // namespace

std::vector<Pattern> find_patterns(const DivergedTap& diverged) {
  ErrorRegion region = find_error_region(diverged, Rule::calibrated);
  if (auto found = not_finite_in(region)) return {std::move(*found)};
  std::vector<Pattern> patterns;
  if (auto found = take_zeros(diverged, region)) patterns.push_back(std::move(*found));
  if (region.rows.empty()) return patterns;

  // Attention fits come first: they have few free parameters and are more specific.
  std::vector<Fit> fits = attention_fits(diverged, region);
  for (FitFunction* fit_function : kFitFunctions) {
    if (std::optional<Fit> fit = fit_function(diverged, region)) fits.push_back(std::move(*fit));
  }
  std::optional<Pattern> found = best_of(fits, region);
  if (!found) found = unreduced_before(diverged);
  if (!found) found = odd_replica(diverged, region);
  if (!found && patterns.empty()) found = only_rounding(diverged, region, fits);
  if (found) patterns.push_back(std::move(*found));
  return patterns;
}

}  // namespace lockstep::explain
