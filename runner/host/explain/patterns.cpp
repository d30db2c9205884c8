#include "explain/patterns.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/format.h"
#include "explain/fits.h"
#include "explain/range_text.h"

namespace lockstep::explain {
namespace {

// The simplest first. Several later ones have an earlier one as a special case.
constexpr std::array<Guess*, 11> kGuesses{
    fit_other_sample, fit_moved_rows,       fit_moved_columns, fit_earlier_tap, fit_partial_sum, fit_scale,
    fit_offset,       fit_scale_and_offset, fit_row_scale,     fit_shard_norm,  fit_rotation};

std::optional<Pattern> not_finite_in(const Damage& damage) {
  int64_t count = 0;
  for (const Row& row : damage.rows)
    count += std::ranges::count_if(row.got(), [](double value) { return !std::isfinite(value); });
  if (count == 0) return std::nullopt;
  return Pattern{"not_finite", counted(count, "value") + " NaN or infinite on one side only"};
}

// Takes the rows that are all zero out of `damage`, since the others may have a pattern of their own.
std::optional<Pattern> take_zeros(const DivergedTap& scene, Damage& damage) {
  const auto is_zero = [&](const Row& row) {
    const std::span<const double> got = row.got();
    for (size_t i = 0; i < got.size(); ++i) {
      if (damage.columns[i] && got[i] != 0) return false;
    }
    return true;
  };
  Damage zeros;
  std::ranges::copy_if(damage.rows, std::back_inserter(zeros.rows), is_zero);
  const std::vector<Range> columns = ranges_where(damage.columns);
  // A few zeros are chance, as after a ReLU.
  if (zeros.rows.empty() || total_size(columns) < 4 || damage.error < 4 * damage.noise) return std::nullopt;
  std::string where = numbered(row_noun(scene.front()), zeros.row_ranges());
  if (2 * total_size(columns) <= scene.front().columns)
    where = fmt::format("{} of {}", numbered("channel", columns), where);
  std::vector<Row> rest = damage.rows;
  std::erase_if(rest, is_zero);
  damage = Damage::of(scene, std::move(rest), Rule::calibrated);
  return Pattern{"zeroed", "exactly zero, where the reference is not: " + where};
}

std::optional<Pattern> best_of(const std::vector<Fit>& fits, const Damage& damage) {
  const double limit = residual_limit(damage);
  double least = limit;
  for (const Fit& fit : fits) least = std::min(least, fit.residual);
  // A simpler guess wins unless a later one is clearly closer.
  for (const Fit& fit : fits) {
    if (fit.residual <= std::min(limit, (2 * least) + (damage.noise / 4)))
      return Pattern{fit.name, fit.evidence, fit.residual / damage.error};
  }
  return std::nullopt;
}

// An inferred placement takes a sum that was never reduced for a sound one, so it shows only in the next tap.
std::optional<Pattern> unreduced_before(const DivergedTap& scene) {
  const int64_t sample = scene.diverged_samples.front();
  const auto is_sum = [&](const std::string& tap) {
    const Holding* holding = scene.run.reader.holdings().find(tap, sample);
    return holding != nullptr && !holding->later_terms.empty();
  };
  const std::vector<std::string> before = scene.taps_before(1);
  const bool ranks_differ = is_sum(scene.tap) || scene.front().versions().size() > 1;
  if (before.empty() || !is_sum(before.front()) || !ranks_differ) return std::nullopt;
  return Pattern{
      "partial_sum",
      fmt::format(
          "{}, just before it, agrees only when summed over the ranks, and here the ranks still differ",
          before.front())};
}

std::optional<Pattern> odd_replica(const DivergedTap& scene, const Damage& damage) {
  std::set<int> wrong;
  std::set<int> right;
  for (const Row& row : damage.rows) {
    const auto holds = [&](const TapGrid::Part& part) { return !part.own.empty() && part.rows[row.index]; };
    bool has_right_replica = false;
    for (const TapGrid::Part& part : row.grid->parts) {
      if (!holds(part)) continue;
      const Row own{row.grid, &part.own, row.index};
      Residual off;
      off.add(own.got(), own.expected());
      const bool is_right = off.value() <= residual_limit(damage);
      if (is_right) right.insert(part.rank);
      if (std::ranges::equal(own.got(), row.got())) wrong.insert(part.rank);
      has_right_replica = has_right_replica || is_right;
    }
    if (!has_right_replica) return std::nullopt;
  }
  std::erase_if(right, [&](int rank) { return wrong.contains(rank); });
  if (right.empty() || wrong.empty() || scene.run.cell.layout.ranks() == 1) return std::nullopt;
  return Pattern{"odd_replica", fmt::format("the copy on {} is off, and that on {} matches the reference",
                                            rank_list({wrong.begin(), wrong.end()}),
                                            rank_list({right.begin(), right.end()}))};
}

std::optional<Pattern> only_rounding(const DivergedTap& scene, const Damage& damage,
                                     const std::vector<Fit>& fits) {
  // A long sum in half precision gets this far; a fault in a half-only kernel mostly gets further.
  constexpr double kMostWithTwin = 32;
  // That rule has itself found more than rounding, and only a twin can show that it is a matter of precision.
  if (scene.tolerance.rule == Rule::calibrated && !scene.run.twin_agreed) return std::nullopt;
  const double size = damage.error / damage.noise;
  const auto explains_much = [&](const Fit& fit) { return fit.residual < 0.8 * damage.error; };
  if (!(size <= (scene.run.twin_agreed ? kMostWithTwin : 4)) || std::ranges::any_of(fits, explains_much))
    return std::nullopt;
  return Pattern{
      "rounding",
      fmt::format("the error is {:.2g} times the rounding of {}, has no structure that is known{}", size,
                  name_of(scene.front().dtype), scene.run.twin_agreed ? ", and is gone in float32" : "")};
}

}  // namespace

std::vector<Pattern> patterns_in(const DivergedTap& scene) {
  Damage damage = find_damage(scene, Rule::calibrated);
  if (auto found = not_finite_in(damage)) return {std::move(*found)};
  std::vector<Pattern> patterns;
  if (auto found = take_zeros(scene, damage)) patterns.push_back(std::move(*found));
  if (damage.rows.empty()) return patterns;

  // These come first: they have next to no freedom, and say more.
  std::vector<Fit> fits = attention_fits(scene, damage);
  for (Guess* guess : kGuesses) {
    if (std::optional<Fit> fit = guess(scene, damage)) fits.push_back(std::move(*fit));
  }
  std::optional<Pattern> found = best_of(fits, damage);
  if (!found) found = unreduced_before(scene);
  if (!found) found = odd_replica(scene, damage);
  if (!found && patterns.empty()) found = only_rounding(scene, damage, fits);
  if (found) patterns.push_back(std::move(*found));
  return patterns;
}

}  // namespace lockstep::explain
