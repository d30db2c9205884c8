// Fits in which the ranks hold terms that have not been summed.

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "explain/fits.h"

namespace lockstep::explain {
namespace {

struct RowSum {
  std::vector<double> values;
  int terms = 0;
};

// Sums the distinct replicas of a row.
RowSum sum_of_replicas(const GridRow& row) {
  std::vector<std::span<const double>> terms;
  for (const TapGrid::RankPiece& piece : row.grid->pieces) {
    if (piece.replica.empty() || !piece.rows[row.index]) continue;
    const auto is_same = [&](std::span<const double> term) {
      return std::ranges::equal(term, row.in(piece.replica));
    };
    if (std::ranges::none_of(terms, is_same)) terms.push_back(row.in(piece.replica));
  }
  RowSum sum{std::vector<double>(row.grid->columns), static_cast<int>(terms.size())};
  for (const std::span<const double> term : terms)
    std::ranges::transform(sum.values, term, sum.values.begin(), std::plus());
  return sum;
}

// The number of terms that a tap was summed from before it was compared.
int terms_of(const DivergedTap& diverged, const std::string& tap) {
  const ShardMap* shard_map = diverged.run.reader.shard_maps().find(tap, diverged.diverged_samples.front());
  if (shard_map == nullptr) return 1;
  const int ranks = diverged.run.cell.layout.ranks_per_forward();
  return ranks / std::max(1, ranks - static_cast<int>(shard_map->later_terms.size()));
}

}  // namespace

std::optional<Fit> fit_partial_sum(const DivergedTap& diverged, const ErrorRegion& region) {
  std::vector<std::vector<double>> excesses;
  std::set<std::pair<const TapGrid*, int64_t>> seen;
  for (const GridRow& row : region.rows) {
    if (!seen.emplace(row.grid, row.index).second) continue;
    auto [sum, terms] = sum_of_replicas(row);
    if (terms < 2) return std::nullopt;
    std::ranges::transform(sum, row.expected(), sum.begin(), std::minus());
    excesses.push_back(std::move(sum));
  }
  // Each rank may have added the whole bias.
  std::vector<double> bias(diverged.front().columns);
  for (const std::vector<double>& excess : excesses) {
    for (size_t i = 0; i < bias.size(); ++i) bias[i] += excess[i] / static_cast<double>(excesses.size());
  }
  Residual without_bias;
  Residual with_bias;
  for (const std::vector<double>& excess : excesses) {
    without_bias.add(excess, std::vector<double>(excess.size()));
    with_bias.add(excess, bias);
  }
  const std::string evidence = "the ranks' copies differ, and add up to the reference";
  if (without_bias.value() <= residual_limit(region) || !rows_vary(region))
    return Fit{"partial_sum", evidence, without_bias.value()};
  return Fit{"partial_sum", evidence + " plus a constant row", with_bias.value(std::ssize(bias))};
}

// Placement inference accepts an unreduced sum as a valid partial sum, so a missing all-reduce shows only in
// a later tap, such as the residual stream. If each of n ranks adds the rest to its own term, their results
// add up to n times the reference, less n - 1 times the sum.
std::optional<Fit> fit_unreduced_term(const DivergedTap& diverged, const ErrorRegion& region) {
  const int own_terms = terms_of(diverged, diverged.tap);
  for (const std::string& tap : similar_taps_before(diverged)) {
    const int terms = terms_of(diverged, tap);
    if (terms < 2) continue;
    const std::vector<std::vector<double>> earlier = rows_in_tap(diverged, region, tap);
    Residual residual;
    for (size_t r = 0; r < earlier.size(); ++r) {
      const GridRow& row = region.rows[r];
      const RowSum sum = own_terms > 1 ? RowSum{{row.actual().begin(), row.actual().end()}, own_terms}
                                       : sum_of_replicas(row);
      if (sum.terms != terms) return std::nullopt;
      for (size_t i = 0; i < sum.values.size(); ++i)
        residual.add(sum.values[i] / terms, row.expected()[i] - (earlier[r][i] * (terms - 1) / terms));
    }
    if (residual.value() > residual_limit(region)) continue;
    return Fit{
        "partial_sum",
        fmt::format("each rank has only its own term of {}, which is a sum over {} ranks, but the whole "
                    "of what is added to it",
                    tap, terms),
        residual.value()};
  }
  return std::nullopt;
}

}  // namespace lockstep::explain
