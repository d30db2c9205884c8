#include "explain/error_map.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "explain/tap_grid.h"

namespace lockstep {
namespace {

int64_t cells_to_cover(int64_t extent, int64_t per_cell) { return (extent + per_cell - 1) / per_cell; }

void fill_cells(const TapGrid& grid, ErrorMap& map) {
  map.cells.assign(map.rows * map.columns, kNoFigure);
  const std::vector<const TapGrid::Values*> versions = grid.versions();
  double count = 0;
  for (int64_t i = 0; i < std::ssize(grid.reference); ++i) {
    const int64_t row = i / grid.columns;
    const int64_t column = i % grid.columns;
    if (!grid.real_rows[row] || !grid.real_columns[column]) continue;
    const double expected = grid.reference[i];
    double& cell = map.cells[(row / map.tokens_per_cell * map.columns) + (column / map.channels_per_cell)];
    for (const TapGrid::Values* version : versions)
      cell = std::fmax(cell, gap_between((*version)[i], expected));
    if (!std::isfinite(expected)) continue;
    ++count;
    map.reference_size += expected * expected;
    if (!grid.oracle.empty() && std::isfinite(grid.oracle[i]))
      map.noise += std::pow(expected - grid.oracle[i], 2);
  }
  map.reference_size = std::sqrt(map.reference_size / std::fmax(count, 1));
  map.noise = std::sqrt(map.noise / std::fmax(count, 1));
}

std::vector<int64_t> edges_between(const std::vector<ErrorMap::Holder>& holders,
                                   std::vector<Range> ErrorMap::Holder::* side) {
  std::set<int64_t> edges;
  // What every rank holds is no shard, even if trimming has left gaps in it.
  for (const ErrorMap::Holder& holder : holders) {
    if (holder.*side == holders.front().*side) continue;
    for (const Range& range : holder.*side) edges.insert(range.begin);
    for (const Range& range : holders.front().*side) edges.insert(range.begin);
  }
  edges.erase(0);
  return {edges.begin(), edges.end()};
}

}  // namespace

std::optional<ErrorMap> load_error_map(const std::filesystem::path& run_folder,
                                       const CombinationRecord& combination, const std::string& tap,
                                       int64_t sample, int64_t most_rows, int64_t most_columns) {
  const bool twin = combination.verdict.from_twin;
  const std::optional<ComparedFiles> files = compared_files(run_folder, combination, twin);
  const std::optional<TapGrid> grid = files ? GridReader(*files).grid(tap, sample) : std::nullopt;
  if (!grid) return std::nullopt;

  ErrorMap map{tap, sample, twin, grid->shape, "", grid->rows, grid->columns};
  if (grid->row_axis)
    map.row_name = grid->rows_are_tokens ? "tokens" : fmt::format("axis {}", *grid->row_axis);
  map.tokens_per_cell = cells_to_cover(map.tokens, most_rows);
  map.channels_per_cell = cells_to_cover(map.channels, most_columns);
  map.rows = cells_to_cover(map.tokens, map.tokens_per_cell);
  map.columns = cells_to_cover(map.channels, map.channels_per_cell);
  fill_cells(*grid, map);

  for (const TapGrid::Part& part : grid->parts)
    map.holders.push_back({part.rank, ranges_where(part.rows), ranges_where(part.columns)});
  map.token_edges = edges_between(map.holders, &ErrorMap::Holder::tokens);
  map.channel_edges = edges_between(map.holders, &ErrorMap::Holder::channels);
  std::vector<bool> padded = grid->real_rows;
  padded.flip();
  map.padded_tokens = ranges_where(padded);
  return map;
}

}  // namespace lockstep
