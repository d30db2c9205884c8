#include "report/heat_map.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

namespace lockstep {
namespace {

constexpr int64_t kMaxHeatRows = 64;
constexpr int64_t kMaxHeatColumns = 128;
constexpr std::string_view kHeatLevels = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
// The top of the scale is at least this many times the reference's noise, so that rounding stays pale.
constexpr double kHeatHeadroom = 100;
// The scale spans at most this factor, so that a large error still shows its pattern.
constexpr double kHeatSpan = 1000;

char heat_letter(double error, double low, double high) {
  if (std::isnan(error)) return '_';
  if (std::isinf(error)) return '!';
  if (error == 0) return '=';
  const double share = std::log(std::max(error / low, 1.0)) / std::log(high / low);
  return kHeatLevels[std::lround(std::min(share, 1.0) * (kHeatLevels.size() - 1))];
}

Json ranges_json(const std::vector<Range>& ranges) {
  Json json = Json::array();
  for (const Range& range : ranges) json.push_back({range.begin, range.end});
  return json;
}

int64_t cells_to_cover(int64_t extent, int64_t per_cell) { return (extent + per_cell - 1) / per_cell; }

struct ErrorMap {
  // The last cell of a row or column may cover fewer.
  int64_t tokens_per_cell = 1;
  int64_t channels_per_cell = 1;
  int64_t columns = 0;
  // The largest |variant - reference| of any replica, in row-major order. NaN for a cell that is all padding,
  // and infinite where only one side is finite.
  std::vector<double> cells;
  // RMS values for the colour scale. `noise` is the reference's distance from its oracle, or 0 without one.
  double reference_size = 0;
  double noise = 0;
};

ErrorMap error_map(const TapGrid& grid) {
  ErrorMap map{cells_to_cover(grid.rows, kMaxHeatRows), cells_to_cover(grid.columns, kMaxHeatColumns)};
  map.columns = cells_to_cover(grid.columns, map.channels_per_cell);
  map.cells.assign(cells_to_cover(grid.rows, map.tokens_per_cell) * map.columns, kNoFigure);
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
  return map;
}

// Returns the start of every shard but the first, in tokens or channels.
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

Json heat_map_json(const TapGrid& grid, const std::string& tap, bool twin) {
  const ErrorMap map = error_map(grid);
  // The oracle of a damaged or overflowing reference gives no usable noise.
  const double noise = std::isfinite(map.noise * kHeatHeadroom) ? map.noise : 0;
  double largest = 0;
  for (const double error : map.cells) largest = std::isfinite(error) ? std::max(largest, error) : largest;
  const double high =
      std::max({largest, noise * kHeatHeadroom, std::numeric_limits<double>::min() * kHeatSpan});
  const double low = std::max(high / kHeatSpan, noise);

  std::string cells;
  cells.reserve(map.cells.size());
  for (const double error : map.cells) cells += heat_letter(error, low, high);
  Json pieces = Json::array();
  for (const TapGrid::RankPiece& each : grid.pieces) {
    pieces.push_back({{"rank", each.rank},
                      {"tokens", ranges_json(ranges_where(each.rows))},
                      {"channels", ranges_json(ranges_where(each.columns))}});
  }
  std::string row_name;
  if (grid.row_axis) row_name = grid.rows_are_tokens ? "tokens" : fmt::format("axis {}", *grid.row_axis);
  std::vector<bool> padded = grid.real_rows;
  padded.flip();
  return {{"tap", tap},
          {"sample", grid.sample},
          {"twin", twin},
          {"shape", to_string(grid.shape)},
          {"rowName", row_name},
          {"tokens", grid.rows},
          {"channels", grid.columns},
          {"tokensPerCell", map.tokens_per_cell},
          {"channelsPerCell", map.channels_per_cell},
          {"columns", map.columns},
          {"cells", std::move(cells)},
          {"levels", kHeatLevels},
          {"low", low},
          {"high", high},
          {"largest", largest},
          {"referenceSize", map.reference_size},
          {"tokenEdges", shard_edges(grid.pieces, &TapGrid::RankPiece::rows)},
          {"channelEdges", shard_edges(grid.pieces, &TapGrid::RankPiece::columns)},
          {"padding", ranges_json(ranges_where(padded))},
          {"pieces", std::move(pieces)}};
}

}  // namespace lockstep
