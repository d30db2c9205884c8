// Fits in which the variant holds the reference's values, but from another sample, tap or position.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "core/format.h"
#include "explain/fits.h"

namespace lockstep::explain {
namespace {

// Maps a wrong position to the reference position whose values it holds.
using Origins = std::map<int64_t, int64_t>;

// Searches `count` positions, starting at `likely`, for the first whose `length` elements match within
// `limit`. `gap` returns the difference at one element.
std::optional<int64_t> find_origin(int64_t count, int64_t likely, size_t length, double limit,
                                   const std::function<double(int64_t position, size_t i)>& gap) {
  // A single vector may be noisier than the average, so allow twice the limit.
  const double budget = 4 * limit * limit * static_cast<double>(length);
  for (int64_t step = 0; step < count; ++step) {
    const int64_t position = (likely + step) % count;
    double squares = 0;
    for (size_t i = 0; i < length && squares <= budget; ++i) squares += std::pow(gap(position, i), 2);
    if (squares <= budget) return position;
  }
  return std::nullopt;
}

int64_t likely_origin(const Origins& origins, int64_t position) {
  if (const auto known = origins.find(position); known != origins.end()) return known->second;
  const auto before = origins.find(position - 1);
  return before == origins.end() ? position : before->second + 1;
}

// Groups consecutive positions that moved by the same offset. Returns each range with its offset.
std::vector<std::pair<Range, int64_t>> blocks_of(const Origins& origins) {
  std::vector<std::pair<Range, int64_t>> blocks;
  for (const auto& [position, origin] : origins) {
    if (origin == position) continue;
    if (blocks.empty() || blocks.back().first.end != position || blocks.back().second != origin - position)
      blocks.emplace_back(Range{position, position}, origin - position);
    ++blocks.back().first.end;
  }
  return blocks;
}

std::optional<Fit> describe_origins(std::string_view pattern_suffix, std::string_view noun,
                                    const Origins& origins, bool has_repeats, double residual) {
  constexpr size_t kMaxBlocksShown = 4;
  const auto blocks = blocks_of(origins);
  if (blocks.empty()) return std::nullopt;
  std::vector<std::string> moves;
  for (const auto& [range, shift] : std::span(blocks).first(std::min(blocks.size(), kMaxBlocksShown)))
    moves.push_back(
        fmt::format("{} from {}", short_range_list({range}), short_range_list({range.shifted(shift)})));
  return Fit{fmt::format("{}_{}", has_repeats ? "repeated" : "permuted", pattern_suffix),
             fmt::format("the reference's {}s at other positions, in {}: {}{}", noun,
                         counted(std::ssize(blocks), "block"), fmt::join(moves, ", "),
                         blocks.size() > moves.size() ? ", ..." : ""),
             residual};
}

// Returns true if values were duplicated: two positions have the same origin, or an origin is itself correct.
bool has_repeats(const Origins& origins, const std::function<bool(int64_t)>& is_compared) {
  std::set<int64_t> taken;
  return std::ranges::any_of(origins, [&](const auto& entry) {
    return !taken.insert(entry.second).second ||
           (!origins.contains(entry.second) && is_compared(entry.second));
  });
}

// Sums the distinct replicas of a row. Returns nothing if there are fewer than two.
std::optional<std::vector<double>> sum_of_replicas(const GridRow& row) {
  std::vector<std::span<const double>> terms;
  for (const TapGrid::RankPiece& piece : row.grid->pieces) {
    if (piece.replica.empty() || !piece.rows[row.index]) continue;
    const auto is_same = [&](std::span<const double> term) {
      return std::ranges::equal(term, row.in(piece.replica));
    };
    if (std::ranges::none_of(terms, is_same)) terms.push_back(row.in(piece.replica));
  }
  if (terms.size() < 2) return std::nullopt;
  std::vector<double> sum(terms.front().size());
  for (const std::span<const double> term : terms)
    std::ranges::transform(sum, term, sum.begin(), std::plus());
  return sum;
}

}  // namespace

std::optional<Fit> fit_other_sample(const DivergedTap& diverged, const ErrorRegion& region) {
  std::vector<std::string> pairs;
  double worst = 0;
  for (const TapGrid& grid : diverged.grids) {
    if (std::ranges::count(region.rows, &grid, &GridRow::grid) == 0) continue;
    std::map<double, int64_t> by_residual;
    for (const TapGrid& other : diverged.grids) {
      Residual residual;
      for (const GridRow& row : region.rows) {
        if (row.grid == &grid) residual.add(row.actual(), row.in(other.reference));
      }
      if (&other != &grid) by_residual.emplace(residual.value(), other.sample);
    }
    if (by_residual.empty()) return std::nullopt;
    worst = std::max(worst, by_residual.begin()->first);
    pairs.push_back(
        fmt::format("sample {} has sample {}'s values", grid.sample, by_residual.begin()->second));
  }
  return Fit{"other_sample", fmt::format("{}", fmt::join(pairs, ", ")), worst};
}

std::optional<Fit> fit_earlier_tap(const DivergedTap& diverged, const ErrorRegion& region) {
  constexpr size_t kMaxEarlierTaps = 24;
  for (const std::string& tap : diverged.taps_before(kMaxEarlierTaps)) {
    const auto shape = std::ranges::find(diverged.run.rows, tap, &TapRow::tap)->reference_shape;
    if (shape != diverged.front().shape) continue;
    Residual residual;
    std::optional<TapGrid> earlier;
    for (const GridRow& row : region.rows) {
      if (!earlier || earlier->sample != row.grid->sample)
        earlier = diverged.run.reader.grid(tap, row.grid->sample);
      if (!earlier || earlier->shape != shape || earlier->row_axis != row.grid->row_axis) return std::nullopt;
      residual.add(row.actual(), row.in(earlier->reference));
    }
    if (residual.value() > residual_limit(region)) continue;
    return Fit{"stale",
               fmt::format(
                   "the values of {} at the same positions, as in a stale buffer or after a skipped step: {}",
                   tap, named_ranges(row_noun(diverged.front()), region.row_ranges())),
               residual.value()};
  }
  return std::nullopt;
}

std::optional<Fit> fit_moved_rows(const DivergedTap& diverged, const ErrorRegion& region) {
  // Short rows could match by chance.
  if (diverged.front().columns < 4) return std::nullopt;
  Origins origins;
  Residual residual;
  for (const GridRow& row : region.rows) {
    const std::span<const double> actual = row.actual();
    const auto gap = [&](int64_t position, size_t i) {
      return actual[i] - row.grid->reference[(position * actual.size()) + i];
    };
    const auto origin = find_origin(row.grid->rows, likely_origin(origins, row.index), actual.size(),
                                    residual_limit(region), gap);
    if (!origin || origins.try_emplace(row.index, *origin).first->second != *origin) return std::nullopt;
    residual.add(actual, GridRow{row.grid, row.values, *origin}.expected());
  }
  const auto is_compared = [&](int64_t index) {
    return std::ranges::any_of(region.rows, [&](const GridRow& row) { return row.grid->real_rows[index]; });
  };
  return describe_origins("tokens", row_noun(diverged.front()), origins, has_repeats(origins, is_compared),
                          residual.value());
}

std::optional<Fit> fit_moved_columns(const DivergedTap& diverged, const ErrorRegion& region) {
  const std::vector<GridRow>& rows = region.rows;
  const int64_t columns = diverged.front().columns;
  Origins origins;
  Residual residual;
  for (int64_t column = 0; column < columns; ++column) {
    const auto gap = [&](int64_t position, size_t i) {
      return rows[i].actual()[column] - rows[i].expected()[position];
    };
    const auto origin = region.columns[column] ? find_origin(columns, likely_origin(origins, column),
                                                             rows.size(), residual_limit(region), gap)
                                               : column;
    if (!origin) return std::nullopt;
    if (region.columns[column]) origins[column] = *origin;
    for (size_t i = 0; i < rows.size(); ++i) residual.add(gap(*origin, i), 0);
  }
  // Short columns could match by chance, so accept them only if they moved in long blocks.
  if (rows.size() < 8 && 4 * blocks_of(origins).size() > origins.size()) return std::nullopt;
  return describe_origins("channels", "channel", origins, has_repeats(origins, [](int64_t) { return true; }),
                          residual.value());
}

std::optional<Fit> fit_partial_sum(const DivergedTap& diverged, const ErrorRegion& region) {
  std::vector<std::vector<double>> excesses;
  std::set<std::pair<const TapGrid*, int64_t>> seen;
  for (const GridRow& row : region.rows) {
    if (!seen.emplace(row.grid, row.index).second) continue;
    std::optional<std::vector<double>> sum = sum_of_replicas(row);
    if (!sum) return std::nullopt;
    std::ranges::transform(*sum, row.expected(), sum->begin(), std::minus());
    excesses.push_back(std::move(*sum));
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
  return Fit{"partial_sum", evidence + " plus a constant row, such as a bias",
             with_bias.value(std::ssize(bias))};
}

}  // namespace lockstep::explain
