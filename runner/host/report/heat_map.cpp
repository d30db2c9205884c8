#include "report/heat_map.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

namespace lockstep {
namespace {

constexpr int64_t kMaxHeatRows = 64;
constexpr int64_t kMaxHeatColumns = 128;
constexpr std::string_view kHeatLevels = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
// The top of the scale is at least this many times the reference's noise, so that rounding stays pale.
constexpr double kHeatHeadroom = 100;
// The scale spans at most this factor, so that a large error still shows its pattern.
constexpr double kHeatSpan = 1000;
// A position stands out if its error is within this factor of the largest.
constexpr double kNearPeak = 8;
// An axis on which more than this share of the positions stand out does not show where the error is.
constexpr double kLocalShare = 0.8;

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

// Reads an element's position on one of the tensor's axes from its row and column.
class AxisIndex {
 public:
  // Without an axis, every element is at position 0.
  AxisIndex(const TapGrid& grid, std::optional<int> axis)
      : is_row_(axis && axis == grid.row_axis),
        size_(axis ? grid.shape[*axis] : 1),
        stride_(axis && !is_row_ ? grid.column_stride(*axis) : 1) {}

  int64_t size() const { return size_; }
  int64_t of(int64_t row, int64_t column) const { return is_row_ ? row : column / stride_ % size_; }

 private:
  bool is_row_;
  int64_t size_;
  int64_t stride_;
};

// Calls visit(row, column, error) for each element that is not padding, with the largest error of any
// replica.
template <typename Visit>
void for_each_error(const TapGrid& grid, const Visit& visit) {
  const std::vector<const TapGrid::Values*> replicas = grid.replicas();
  for (int64_t row = 0; row < grid.rows; ++row) {
    for (int64_t column = 0; column < grid.columns && grid.real_rows[row]; ++column) {
      if (!grid.real_columns[column]) continue;
      const int64_t i = (row * grid.columns) + column;
      double error = 0;
      for (const TapGrid::Values* values : replicas)
        error = std::max(error, abs_difference((*values)[i], grid.reference[i]));
      visit(row, column, error);
    }
  }
}

// Returns the start of every shard but the first.
std::vector<int64_t> shard_edges(const TapGrid& grid, int axis) {
  if (grid.pieces.empty()) return {};
  const std::vector<bool> first = grid.held_along(axis, grid.pieces.front());
  std::set<int64_t> edges;
  // An axis that is the same on every rank is not sharded, even if trimming left gaps in it.
  for (const TapGrid::RankPiece& piece : grid.pieces) {
    const std::vector<bool> held = grid.held_along(axis, piece);
    if (held == first) continue;
    for (const Range& range : ranges_where(held)) edges.insert(range.begin);
    for (const Range& range : ranges_where(first)) edges.insert(range.begin);
  }
  edges.erase(0);
  return {edges.begin(), edges.end()};
}

// Returns the long axes, those first on which the smallest share of positions has a large error. Where the
// error is everywhere, padded and sharded axes come first, and then the longest.
std::vector<int> axes_by_locality(const TapGrid& grid) {
  std::vector<double> row_peaks(grid.rows);
  std::vector<double> column_peaks(grid.columns);
  for_each_error(grid, [&](int64_t row, int64_t column, double error) {
    row_peaks[row] = std::max(row_peaks[row], error);
    column_peaks[column] = std::max(column_peaks[column], error);
  });
  const auto near_peak = [limit = std::ranges::max(row_peaks) / kNearPeak](const std::vector<double>& peaks) {
    std::vector<bool> flags(peaks.size());
    for (size_t i = 0; i < peaks.size(); ++i) flags[i] = peaks[i] >= limit;
    return flags;
  };
  const auto count = [](const std::vector<bool>& flags) {
    return static_cast<double>(std::ranges::count(flags, true));
  };
  std::vector<int> axes = grid.long_axes();
  std::vector<std::tuple<double, bool, bool, int64_t>> order(grid.shape.size());
  for (const int axis : axes) {
    const double share = count(grid.along(axis, near_peak(row_peaks), near_peak(column_peaks))) /
                         std::max(1.0, count(grid.real_along(axis)));
    order[axis] = {share > kLocalShare ? 1 : share, std::ranges::count(grid.padded_axes, axis) == 0,
                   shard_edges(grid, axis).empty(), -grid.shape[axis]};
  }
  std::ranges::stable_sort(axes, {}, [&](int axis) { return order[axis]; });
  return axes;
}

// One side of the map. It has no axis if the tensor has too few long ones.
struct MapSide {
  MapSide(const TapGrid& grid, std::optional<int> axis, int64_t max_cells)
      : axis(axis), index(grid, axis), per_cell(cells_to_cover(index.size(), max_cells)) {}

  int64_t cells() const { return cells_to_cover(index.size(), per_cell); }
  int64_t cell_of(int64_t row, int64_t column) const { return index.of(row, column) / per_cell; }

  std::optional<int> axis;
  AxisIndex index;
  // The last cell may cover fewer.
  int64_t per_cell;
};

Json side_json(const TapGrid& grid, const MapSide& side) {
  std::vector<bool> padded = side.axis ? grid.real_along(*side.axis) : std::vector{true};
  padded.flip();
  return {{"label", side.axis ? grid.axis_label(*side.axis) : ""},
          {"isNamed", side.axis && grid.kinds[*side.axis] != AxisKind::unknown},
          {"size", side.index.size()},
          {"perCell", side.per_cell},
          {"cells", side.cells()},
          {"edges", side.axis ? shard_edges(grid, *side.axis) : std::vector<int64_t>()},
          {"padding", ranges_json(ranges_where(padded))}};
}

Json pieces_json(const TapGrid& grid) {
  Json pieces = Json::array();
  for (const TapGrid::RankPiece& piece : grid.pieces) {
    Json held = Json::array();
    for (const int axis : grid.long_axes()) {
      held.push_back({{"label", grid.axis_label(axis)},
                      {"isNamed", grid.kinds[axis] != AxisKind::unknown},
                      {"ranges", ranges_json(ranges_where(grid.held_along(axis, piece)))}});
    }
    pieces.push_back({{"rank", piece.rank}, {"held", std::move(held)}});
  }
  return pieces;
}

struct ErrorMap {
  // The largest |variant - reference| of any replica, in row-major order. NaN for a cell that is all padding,
  // and infinite where only one side is finite.
  std::vector<double> cells;
  // RMS values for the colour scale. `noise` is the reference's distance from its oracle, or 0 without one.
  double reference_size = 0;
  double noise = 0;
};

ErrorMap error_map(const TapGrid& grid, const MapSide& down, const MapSide& across) {
  ErrorMap map{std::vector<double>(down.cells() * across.cells(), kNoFigure)};
  double count = 0;
  for_each_error(grid, [&, width = across.cells()](int64_t row, int64_t column, double error) {
    double& cell = map.cells[(down.cell_of(row, column) * width) + across.cell_of(row, column)];
    cell = std::fmax(cell, error);
    const int64_t i = (row * grid.columns) + column;
    const double expected = grid.reference[i];
    if (!std::isfinite(expected)) return;
    ++count;
    map.reference_size += expected * expected;
    if (!grid.oracle.empty() && std::isfinite(grid.oracle[i]))
      map.noise += std::pow(expected - grid.oracle[i], 2);
  });
  map.reference_size = std::sqrt(map.reference_size / std::fmax(count, 1));
  map.noise = std::sqrt(map.noise / std::fmax(count, 1));
  return map;
}

}  // namespace

Json heat_map_json(const TapGrid& grid, const std::string& tap, bool twin) {
  std::vector<int> axes = axes_by_locality(grid);
  // The two that are drawn keep the tensor's order, and so do the others.
  const auto others = axes.begin() + std::min<int64_t>(2, std::ssize(axes));
  std::sort(axes.begin(), others);
  std::sort(others, axes.end());
  const MapSide down(grid, axes.size() > 1 ? std::optional(axes.front()) : std::nullopt, kMaxHeatRows);
  const MapSide across(grid, axes.empty() ? std::nullopt : std::optional(*(others - 1)), kMaxHeatColumns);
  Json reduced = Json::array();
  for (auto axis = others; axis != axes.end(); ++axis) reduced.push_back(grid.axis_label(*axis));

  const ErrorMap map = error_map(grid, down, across);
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
  return {{"tap", tap},
          {"sample", grid.sample},
          {"twin", twin},
          {"shape", to_string(grid.shape)},
          {"down", side_json(grid, down)},
          {"across", side_json(grid, across)},
          {"reduced", std::move(reduced)},
          {"cells", std::move(cells)},
          {"levels", kHeatLevels},
          {"low", low},
          {"high", high},
          {"largest", largest},
          {"referenceSize", map.reference_size},
          {"pieces", pieces_json(grid)}};
}

}  // namespace lockstep
