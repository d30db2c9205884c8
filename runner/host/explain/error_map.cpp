#include "explain/error_map.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

namespace lockstep {
namespace {

int64_t cells_to_cover(int64_t extent, int64_t per_cell) { return (extent + per_cell - 1) / per_cell; }

void fill_cells(const TapGrid& grid, ErrorMap& map) {
  map.cells.assign(map.rows * map.columns, kNoFigure);
  const std::vector<const TapGrid::Values*> replicas = grid.replicas();
  double count = 0;
  for (int64_t i = 0; i < std::ssize(grid.reference); ++i) {
    const int64_t row = i / grid.columns;
    const int64_t column = i % grid.columns;
    if (!grid.real_rows[row] || !grid.real_columns[column]) continue;
    const double expected = grid.reference[i];
    double& cell = map.cells[(row / map.tokens_per_cell * map.columns) + (column / map.channels_per_cell)];
    for (const TapGrid::Values* values : replicas)
      cell = std::fmax(cell, abs_difference((*values)[i], expected));
    if (!std::isfinite(expected)) continue;
    ++count;
    map.reference_size += expected * expected;
    if (!grid.oracle.empty() && std::isfinite(grid.oracle[i]))
      map.noise += std::pow(expected - grid.oracle[i], 2);
  }
  map.reference_size = std::sqrt(map.reference_size / std::fmax(count, 1));
  map.noise = std::sqrt(map.noise / std::fmax(count, 1));
}

std::vector<int64_t> shard_edges(const std::vector<TapGrid::RankPiece>& pieces,
                                 std::vector<bool> TapGrid::RankPiece::* side) {
  std::set<int64_t> edges;
  // An axis that is the same on every rank is not sharded, even if trimming left gaps in it.
  for (const TapGrid::RankPiece& piece : pieces) {
    if (piece.*side == pieces.front().*side) continue;
    for (const Range& range : ranges_where(piece.*side)) edges.insert(range.begin);
    for (const Range& range : ranges_where(pieces.front().*side)) edges.insert(range.begin);
  }
  edges.erase(0);
  return {edges.begin(), edges.end()};
}

}  // namespace

std::optional<ErrorMap> load_error_map(const std::filesystem::path& run_folder,
                                       const CombinationRecord& combination, const std::string& tap,
                                       int64_t sample, int64_t max_rows, int64_t max_columns) {
  const bool twin = combination.verdict.from_twin;
  const std::optional<ComparedFiles> files = find_compared_files(run_folder, combination, twin);
  const std::optional<TapGrid> grid = files ? GridReader(*files).grid(tap, sample) : std::nullopt;
  if (!grid) return std::nullopt;

  ErrorMap map{tap, sample, twin, grid->shape, "", grid->rows, grid->columns};
  if (grid->row_axis)
    map.row_name = grid->rows_are_tokens ? "tokens" : fmt::format("axis {}", *grid->row_axis);
  map.tokens_per_cell = cells_to_cover(map.tokens, max_rows);
  map.channels_per_cell = cells_to_cover(map.channels, max_columns);
  map.rows = cells_to_cover(map.tokens, map.tokens_per_cell);
  map.columns = cells_to_cover(map.channels, map.channels_per_cell);
  fill_cells(*grid, map);

  for (const TapGrid::RankPiece& piece : grid->pieces)
    map.pieces.push_back({piece.rank, piece.rows, piece.columns});
  map.token_edges = shard_edges(map.pieces, &TapGrid::RankPiece::rows);
  map.channel_edges = shard_edges(map.pieces, &TapGrid::RankPiece::columns);
  std::vector<bool> padded = grid->real_rows;
  padded.flip();
  map.padded_tokens = ranges_where(padded);
  return map;
}

}  // namespace lockstep
