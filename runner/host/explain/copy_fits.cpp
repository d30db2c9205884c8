// Fits in which the variant holds the reference's values, but from another sample, tap or position.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "core/format.h"
#include "core/tap_key.h"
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

// True if most origins are the only match. Equal rows, as of a small vocabulary or of padding, match by
// chance. `is_certain` is slow, so it is asked about a few positions only.
bool are_mostly_certain(const Origins& origins, const std::function<bool(int64_t, int64_t)>& is_certain) {
  constexpr size_t kMaxAsked = 16;
  const size_t step = 1 + (origins.size() / kMaxAsked);
  int balance = 0;
  size_t index = 0;
  for (const auto& [position, origin] : origins) {
    if (index++ % step == 0) balance += is_certain(position, origin) ? 1 : -1;
  }
  return balance > 0;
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

std::string name_of_move(AxisKind kind, bool has_repeats) {
  const char* moved = kind == AxisKind::token ? "tokens" : "channels";
  return fmt::format("{}_{}", has_repeats ? "repeated" : "permuted",
                     kind == AxisKind::unknown ? "positions" : moved);
}

// `origins` are positions of `axis`.
std::optional<Fit> describe_origins(const TapGrid& grid, int axis, const Origins& origins, bool has_repeats,
                                    double residual) {
  constexpr size_t kMaxBlocksShown = 4;
  const auto blocks = blocks_of(origins);
  if (blocks.empty()) return std::nullopt;
  std::vector<std::string> moves;
  for (const auto& [range, shift] : std::span(blocks).first(std::min(blocks.size(), kMaxBlocksShown)))
    moves.push_back(
        fmt::format("{} from {}", short_range_list({range}), short_range_list({range.shifted(shift)})));
  return Fit{name_of_move(grid.kinds[axis], has_repeats),
             fmt::format("the reference's values, moved along {} in {}: {}{}", grid.axis_label(axis),
                         counted(std::ssize(blocks), "block"), fmt::join(moves, ", "),
                         blocks.size() > moves.size() ? ", ..." : ""),
             residual};
}

// Turns moves of columns into moves along `axis`. Returns nothing unless they all are.
std::optional<Origins> origins_along(const TapGrid& grid, int axis, const Origins& of_columns) {
  const int64_t stride = grid.column_stride(axis);
  Origins origins;
  for (const auto& [column, origin] : of_columns) {
    const int64_t to = column / stride % grid.shape[axis];
    const int64_t from = origin / stride % grid.shape[axis];
    if (origin - column != (from - to) * stride || origins.try_emplace(to, from).first->second != from)
      return std::nullopt;
  }
  return origins;
}

std::optional<Fit> describe_columns(const TapGrid& grid, const Origins& origins, bool has_repeats,
                                    double residual) {
  std::vector<std::string> labels;
  AxisKind kind = AxisKind::channel;
  for (const int axis : grid.long_axes()) {
    if (axis == grid.row_axis) continue;
    if (const std::optional<Origins> along = origins_along(grid, axis, origins))
      return describe_origins(grid, axis, *along, has_repeats, residual);
    labels.push_back(grid.axis_label(axis));
    if (grid.kinds[axis] == AxisKind::unknown) kind = AxisKind::unknown;
  }
  if (labels.empty()) return std::nullopt;
  return Fit{name_of_move(kind, has_repeats),
             fmt::format("the reference's values, moved across {}", fmt::join(labels, " and ")), residual};
}

// Returns true if values were duplicated: two positions have the same origin, or an origin is itself correct.
bool has_repeats(const Origins& origins, const std::function<bool(int64_t)>& is_compared) {
  std::set<int64_t> taken;
  return std::ranges::any_of(origins, [&](const auto& entry) {
    return !taken.insert(entry.second).second ||
           (!origins.contains(entry.second) && is_compared(entry.second));
  });
}

// True if another sample's values could arise without that sample: the two differ by a small term, or
// hold the same rows in other places, as tables of positions do.
bool are_alike(const GridRow& row, const TapGrid& other, double limit) {
  const std::span<const double> expected = row.expected();
  const auto gap = [&](int64_t position, size_t i) {
    return expected[i] - other.reference[(position * expected.size()) + i];
  };
  Residual size;
  Residual distance;
  for (size_t i = 0; i < expected.size(); ++i) {
    size.add(expected[i], 0);
    distance.add(gap(row.index, i), 0);
  }
  return distance.value() < size.value() / 10 || find_origin(other.rows, 0, expected.size(), limit, gap);
}

// True if the reference's wrong rows are clearly not computed from `earlier` by adding a term or applying
// an elementwise function. Otherwise a variant that holds `earlier` may only lack that step.
bool is_unrelated(const ErrorRegion& region, const std::vector<std::vector<double>>& earlier) {
  double products = 0;
  double earlier_squares = 0;
  double squares = 0;
  double count = 0;
  for (size_t r = 0; r < earlier.size(); ++r) {
    const std::span<const double> expected = region.rows[r].expected();
    for (size_t i = 0; i < expected.size(); ++i, ++count) {
      products += expected[i] * earlier[r][i];
      earlier_squares += earlier[r][i] * earlier[r][i];
      squares += expected[i] * expected[i];
    }
  }
  const double correlation = std::fabs(products) / std::sqrt(squares * earlier_squares);
  // A residual stream has slope 1 however large the term is.
  const double slope = products / earlier_squares;
  const double slope_error = std::sqrt(squares / earlier_squares / count);
  return correlation < 0.5 && slope < 0.5 && slope + (4 * slope_error) < 1;
}

}  // namespace

std::optional<Fit> fit_other_sample(const DivergedTap& diverged, const ErrorRegion& region) {
  const double limit = residual_limit(region);
  std::vector<std::string> pairs;
  double worst = 0;
  for (const TapGrid& grid : diverged.grids) {
    const auto first = std::ranges::find(region.rows, &grid, &GridRow::grid);
    if (first == region.rows.end()) continue;
    int matches = 0;
    for (const TapGrid& other : diverged.grids) {
      Residual residual;
      bool has_real_row = false;
      for (const GridRow& row : region.rows) {
        if (row.grid != &grid) continue;
        residual.add(row.actual(), row.in(other.reference));
        has_real_row = has_real_row || other.real_rows[row.index];
      }
      if (&other == &grid || residual.value() > limit) continue;
      if (!has_real_row || are_alike(*first, other, limit)) return std::nullopt;
      ++matches;
      worst = std::max(worst, residual.value());
      pairs.push_back(fmt::format("sample {} has sample {}'s values", grid.sample, other.sample));
    }
    if (matches != 1) return std::nullopt;
  }
  return Fit{"other_sample", fmt::format("{}", fmt::join(pairs, ", ")), worst};
}

// Any wrong variable or skipped step gives an earlier tap's values. They are stale only if they are the
// module's own last result, or if unrelated values fill a few rows of a tensor that is otherwise right.
std::optional<Fit> fit_earlier_tap(const DivergedTap& diverged, const ErrorRegion& region) {
  TapKey last_call = TapKey::parse(diverged.tap);
  --last_call.call;
  const bool is_local = 2 * std::ranges::count(region.row_flags(), true) <=
                        std::ranges::count(diverged.front().real_rows, true);
  std::vector<std::string> taps = is_local ? similar_taps_before(diverged) : std::vector<std::string>();
  if (last_call.call > 0) taps.insert(taps.begin(), last_call.name());
  for (const std::string& tap : taps) {
    const std::vector<std::vector<double>> earlier = rows_in_tap(diverged, region, tap);
    Residual residual;
    for (size_t r = 0; r < earlier.size(); ++r) residual.add(region.rows[r].actual(), earlier[r]);
    if (residual.value() > residual_limit(region)) continue;
    const bool is_last_call = last_call.call > 0 && tap == last_call.name();
    if (!is_last_call && !is_unrelated(region, earlier)) return std::nullopt;
    return Fit{
        "stale",
        fmt::format("the values of {} at the same positions: {}", tap, region_text(diverged.front(), region)),
        residual.value()};
  }
  return std::nullopt;
}

std::optional<Fit> fit_moved_rows(const DivergedTap& diverged, const ErrorRegion& region) {
  const TapGrid& front = diverged.front();
  // Short rows could match by chance.
  if (front.columns < 4 || !front.row_axis) return std::nullopt;
  const auto search = [&](const GridRow& row, int64_t first) {
    const std::span<const double> actual = row.actual();
    return find_origin(front.rows, first, actual.size(), residual_limit(region),
                       [&](int64_t position, size_t i) {
                         return actual[i] - row.grid->reference[(position * actual.size()) + i];
                       });
  };
  Origins origins;
  Residual residual;
  for (const GridRow& row : region.rows) {
    const std::optional<int64_t> origin = search(row, likely_origin(origins, row.index));
    if (!origin || origins.try_emplace(row.index, *origin).first->second != *origin) return std::nullopt;
    residual.add(row.actual(), GridRow{row.grid, row.values, *origin}.expected());
  }
  const auto is_certain = [&](int64_t position, int64_t origin) {
    return search(*std::ranges::find(region.rows, position, &GridRow::index), origin + 1) == origin;
  };
  if (!are_mostly_certain(origins, is_certain)) return std::nullopt;
  const auto is_compared = [&](int64_t index) {
    return std::ranges::any_of(region.rows, [&](const GridRow& row) { return row.grid->real_rows[index]; });
  };
  return describe_origins(front, *front.row_axis, origins, has_repeats(origins, is_compared),
                          residual.value());
}

std::optional<Fit> fit_moved_columns(const DivergedTap& diverged, const ErrorRegion& region) {
  const std::vector<GridRow>& rows = region.rows;
  const int64_t columns = diverged.front().columns;
  const auto search = [&](int64_t column, int64_t first) {
    return find_origin(columns, first, rows.size(), residual_limit(region), [&](int64_t position, size_t i) {
      return rows[i].actual()[column] - rows[i].expected()[position];
    });
  };
  Origins origins;
  Residual residual;
  for (int64_t column = 0; column < columns; ++column) {
    const auto origin = region.columns[column] ? search(column, likely_origin(origins, column)) : column;
    if (!origin) return std::nullopt;
    if (region.columns[column]) origins[column] = *origin;
    for (const GridRow& row : rows) residual.add(row.actual()[column], row.expected()[*origin]);
  }
  // Short columns could match by chance, so accept them only if they moved in long blocks.
  if (rows.size() < 8 && 4 * blocks_of(origins).size() > origins.size()) return std::nullopt;
  const auto is_certain = [&](int64_t column, int64_t origin) {
    return search(column, origin + 1) == origin;
  };
  if (!are_mostly_certain(origins, is_certain)) return std::nullopt;
  return describe_columns(diverged.front(), origins, has_repeats(origins, [](int64_t) { return true; }),
                          residual.value());
}

}  // namespace lockstep::explain
