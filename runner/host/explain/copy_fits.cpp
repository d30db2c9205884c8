#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "core/format.h"
#include "explain/fits.h"
#include "explain/range_text.h"

namespace lockstep::explain {
namespace {

// From a wrong position to the one whose values it holds.
using Origins = std::map<int64_t, int64_t>;

// The first of `count` places, from `likely` on, that is within `limit` of a vector of `length`. `gap` gives
// the difference at an element.
std::optional<int64_t> find_origin(int64_t count, int64_t likely, size_t length, double limit,
                                   const std::function<double(int64_t place, size_t i)>& gap) {
  // One vector may be noisier than all of them together.
  const double budget = 4 * limit * limit * static_cast<double>(length);
  for (int64_t step = 0; step < count; ++step) {
    const int64_t place = (likely + step) % count;
    double squares = 0;
    for (size_t i = 0; i < length && squares <= budget; ++i) squares += std::pow(gap(place, i), 2);
    if (squares <= budget) return place;
  }
  return std::nullopt;
}

int64_t likely_origin(const Origins& origins, int64_t position) {
  if (const auto known = origins.find(position); known != origins.end()) return known->second;
  const auto before = origins.find(position - 1);
  return before == origins.end() ? position : before->second + 1;
}

// Runs of neighbours that come from neighbours.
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

std::optional<Fit> describe_origins(std::string_view noun, const Origins& origins, bool has_repeats,
                                    double residual) {
  constexpr size_t kMostBlocksShown = 4;
  const auto blocks = blocks_of(origins);
  if (blocks.empty()) return std::nullopt;
  std::vector<std::string> moves;
  for (const auto& [range, shift] : std::span(blocks).first(std::min(blocks.size(), kMostBlocksShown)))
    moves.push_back(fmt::format("{} from {}", listed({range}), listed({range.shifted(shift)})));
  return Fit{fmt::format("{}_{}s", has_repeats ? "repeated" : "permuted", noun == "channel" ? noun : "token"),
             fmt::format("the reference's {}s in other places, in {}: {}{}", noun,
                         counted(std::ssize(blocks), "block"), fmt::join(moves, ", "),
                         blocks.size() > moves.size() ? ", ..." : ""),
             residual};
}

// Whether two positions share an origin, or one has that of a position which is itself right.
bool has_repeats(const Origins& origins, const std::function<bool(int64_t)>& is_compared) {
  std::set<int64_t> taken;
  return std::ranges::any_of(origins, [&](const auto& entry) {
    return !taken.insert(entry.second).second ||
           (!origins.contains(entry.second) && is_compared(entry.second));
  });
}

// What the replicas of a row add up to, those that are alike counted once. Nothing if there is just one.
std::optional<std::vector<double>> sum_of_replicas(const Row& row) {
  std::vector<std::span<const double>> terms;
  for (const TapGrid::Part& part : row.grid->parts) {
    if (part.own.empty() || !part.rows[row.index]) continue;
    const auto is_same = [&](std::span<const double> term) {
      return std::ranges::equal(term, row.in(part.own));
    };
    if (std::ranges::none_of(terms, is_same)) terms.push_back(row.in(part.own));
  }
  if (terms.size() < 2) return std::nullopt;
  std::vector<double> sum(terms.front().size());
  for (const std::span<const double> term : terms)
    std::ranges::transform(sum, term, sum.begin(), std::plus());
  return sum;
}

}  // namespace

std::optional<Fit> fit_other_sample(const DivergedTap& scene, const Damage& damage) {
  std::vector<std::string> pairs;
  double worst = 0;
  for (const TapGrid& grid : scene.grids) {
    if (std::ranges::count(damage.rows, &grid, &Row::grid) == 0) continue;
    std::map<double, int64_t> by_residual;
    for (const TapGrid& other : scene.grids) {
      Residual residual;
      for (const Row& row : damage.rows) {
        if (row.grid == &grid) residual.add(row.got(), row.in(other.reference));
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

std::optional<Fit> fit_earlier_tap(const DivergedTap& scene, const Damage& damage) {
  constexpr size_t kTapsLookedAt = 24;
  for (const std::string& tap : scene.taps_before(kTapsLookedAt)) {
    const auto shape = std::ranges::find(scene.run.rows, tap, &TapRow::tap)->reference_shape;
    if (shape != scene.front().shape) continue;
    Residual residual;
    std::optional<TapGrid> earlier;
    for (const Row& row : damage.rows) {
      if (!earlier || earlier->sample != row.grid->sample)
        earlier = scene.run.reader.grid(tap, row.grid->sample);
      if (!earlier || earlier->shape != shape || earlier->row_axis != row.grid->row_axis) return std::nullopt;
      residual.add(row.got(), row.in(earlier->reference));
    }
    if (residual.value() > residual_limit(damage)) continue;
    return Fit{"stale",
               fmt::format("what {} had at the same place, as in a stale buffer or after a skipped step: {}",
                           tap, numbered(row_noun(scene.front()), damage.row_ranges())),
               residual.value()};
  }
  return std::nullopt;
}

std::optional<Fit> fit_moved_rows(const DivergedTap& scene, const Damage& damage) {
  // Short rows match by chance.
  if (scene.front().columns < 4) return std::nullopt;
  Origins origins;
  Residual residual;
  for (const Row& row : damage.rows) {
    const std::span<const double> got = row.got();
    const auto gap = [&](int64_t place, size_t i) {
      return got[i] - row.grid->reference[(place * got.size()) + i];
    };
    const auto origin = find_origin(row.grid->rows, likely_origin(origins, row.index), got.size(),
                                    residual_limit(damage), gap);
    if (!origin || origins.try_emplace(row.index, *origin).first->second != *origin) return std::nullopt;
    residual.add(got, Row{row.grid, row.version, *origin}.expected());
  }
  const auto is_compared = [&](int64_t index) {
    return std::ranges::any_of(damage.rows, [&](const Row& row) { return row.grid->real_rows[index]; });
  };
  return describe_origins(row_noun(scene.front()), origins, has_repeats(origins, is_compared),
                          residual.value());
}

std::optional<Fit> fit_moved_columns(const DivergedTap& scene, const Damage& damage) {
  const std::vector<Row>& rows = damage.rows;
  const int64_t columns = scene.front().columns;
  Origins origins;
  Residual residual;
  for (int64_t column = 0; column < columns; ++column) {
    const auto gap = [&](int64_t place, size_t i) {
      return rows[i].got()[column] - rows[i].expected()[place];
    };
    const auto origin = damage.columns[column] ? find_origin(columns, likely_origin(origins, column),
                                                             rows.size(), residual_limit(damage), gap)
                                               : column;
    if (!origin) return std::nullopt;
    if (damage.columns[column]) origins[column] = *origin;
    for (size_t i = 0; i < rows.size(); ++i) residual.add(gap(*origin, i), 0);
  }
  // So do short columns, but not in long blocks.
  if (rows.size() < 8 && 4 * blocks_of(origins).size() > origins.size()) return std::nullopt;
  return describe_origins("channel", origins, has_repeats(origins, [](int64_t) { return true; }),
                          residual.value());
}

std::optional<Fit> fit_partial_sum(const DivergedTap& scene, const Damage& damage) {
  std::vector<std::vector<double>> excesses;
  std::set<std::pair<const TapGrid*, int64_t>> seen;
  for (const Row& row : damage.rows) {
    if (!seen.emplace(row.grid, row.index).second) continue;
    std::optional<std::vector<double>> sum = sum_of_replicas(row);
    if (!sum) return std::nullopt;
    std::ranges::transform(*sum, row.expected(), sum->begin(), std::minus());
    excesses.push_back(std::move(*sum));
  }
  // Each rank may have added the whole bias.
  std::vector<double> bias(scene.front().columns);
  for (const std::vector<double>& excess : excesses) {
    for (size_t i = 0; i < bias.size(); ++i) bias[i] += excess[i] / static_cast<double>(excesses.size());
  }
  Residual plain;
  Residual with_bias;
  for (const std::vector<double>& excess : excesses) {
    plain.add(excess, std::vector<double>(excess.size()));
    with_bias.add(excess, bias);
  }
  const std::string evidence = "the ranks' copies differ, and add up to the reference";
  if (plain.value() <= residual_limit(damage) || !rows_vary(damage))
    return Fit{"partial_sum", evidence, plain.value()};
  return Fit{"partial_sum", evidence + " plus a constant row, such as a bias",
             with_bias.value(std::ssize(bias))};
}

}  // namespace lockstep::explain
