#include "explain/tap_grid.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "cases/patch_precision.h"
#include "compare/stored_taps.h"
#include "core/tap_key.h"
#include "plan/file_name.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// One flag for each position of each axis.
using AxisFlags = std::vector<std::vector<bool>>;

// Returns a sample's view of a single axis. `marks` has one value for each position of that axis in the
// batch.
SampleView view_along(const ShardMap& shard_map, int axis, const Array& marks, int64_t sample) {
  Placement placement;
  if (shard_map.placement.sample_axis == axis) placement.sample_axis = 0;
  for (const PaddedAxis& padded : shard_map.placement.padded) {
    if (padded.axis == axis) placement.padded.push_back({0, padded.segments});
  }
  return {marks, placement, shard_map.samples.size(), sample - shard_map.samples.begin};
}

AxisFlags held_positions(const ShardMap& shard_map, const Region& region, int64_t sample) {
  AxisFlags flags;
  for (int axis = 0; axis < std::ssize(shard_map.shape); ++axis) {
    const Array marks = Array::zeros(DType::uint8, {shard_map.shape[axis]});
    for (const Range& range : region.at(axis))
      std::ranges::fill(marks.as<uint8_t>().subspan(range.begin, range.size()), 1);
    const Array held = view_along(shard_map, axis, marks, sample).values();
    flags.emplace_back(held.as<uint8_t>().begin(), held.as<uint8_t>().end());
  }
  return flags;
}

AxisFlags real_positions(const ShardMap& shard_map, int64_t sample) {
  AxisFlags flags;
  for (int axis = 0; axis < std::ssize(shard_map.shape); ++axis) {
    const SampleView view =
        view_along(shard_map, axis, Array::zeros(DType::uint8, {shard_map.shape[axis]}), sample);
    const Array positions(DType::int64, view.values().shape());
    std::iota(positions.as<int64_t>().begin(), positions.as<int64_t>().end(), 0);
    std::vector<bool>& real = flags.emplace_back(positions.size());
    const Array kept = view.real_part(positions);
    for (const int64_t position : kept.as<int64_t>()) real[position] = true;
  }
  return flags;
}

void flatten_flags(const TapGrid& grid, AxisFlags flags, std::vector<bool>& rows,
                   std::vector<bool>& columns) {
  if (is_complex(grid.dtype)) flags.push_back({true, true});
  rows = grid.row_axis ? flags[*grid.row_axis] : std::vector{true};
  columns = {true};
  for (int axis = 0; axis < std::ssize(flags); ++axis) {
    if (axis == grid.row_axis) continue;
    std::vector<bool> longer;
    for (const bool outer : columns) {
      for (const bool inner : flags[axis]) longer.push_back(outer && inner);
    }
    columns = std::move(longer);
  }
}

TapGrid::Values to_row_major(const TapGrid& grid, const Array& array) {
  const Array wide = array.cast(is_complex(array.dtype()) ? DType::complex128 : DType::float64);
  const std::span<const double> source = wide.as<const double>();
  const int64_t outer = element_count({grid.shape.begin(), grid.shape.begin() + grid.row_axis.value_or(0)});
  const int64_t inner = grid.columns / outer;
  TapGrid::Values values(source.size());
  for (int64_t i = 0; i < outer; ++i) {
    for (int64_t row = 0; row < grid.rows; ++row) {
      std::ranges::copy(source.subspan(((i * grid.rows) + row) * inner, inner),
                        values.begin() + (row * grid.columns) + (i * inner));
    }
  }
  return values;
}

void choose_rows(const ShardMap* shard_map, TapGrid& grid) {
  const Shape& shape = grid.shape;
  if (shard_map != nullptr && !shard_map->placement.padded.empty()) {
    const auto& [axis, segments] = shard_map->placement.padded.front();
    grid.row_axis = axis;
    for (const PaddedAxis& padded : shard_map->placement.padded) grid.padded_axes.push_back(padded.axis);
    for (size_t i = 0; i + 1 < segments.size(); ++i)
      grid.segment_starts.push_back(grid.segment_starts.back() + segments[i].extent + segments[i].trimmed);
  }
  for (int axis = 0; !grid.row_axis && axis + 1 < std::ssize(shape); ++axis) {
    if (shape[axis] > 1) grid.row_axis = axis;
  }
  grid.rows = grid.row_axis ? shape[*grid.row_axis] : 1;
  grid.columns = element_count(shape) / grid.rows * (is_complex(grid.dtype) ? 2 : 1);
}

bool has_same_shape(const std::optional<Array>& array, const Array& model) {
  return array && array->shape() == model.shape() && is_complex(array->dtype()) == is_complex(model.dtype());
}

Shape extents_of(const Region& region) {
  Shape shape;
  std::ranges::transform(region, std::back_inserter(shape), total_size);
  return shape;
}

}  // namespace

std::optional<ComparedFiles> find_compared_files(const fs::path& run_folder,
                                                 const CombinationRecord& combination, bool twin) {
  std::optional<std::string> file = combination.activations;
  if (twin) file = combination.twin ? combination.twin->activations : std::nullopt;
  if (!file) return std::nullopt;
  Cell cell = combination.cell;
  if (twin) cell.dtype = DType::float32;
  const fs::path variant = run_folder / *file;
  const auto beside = [&](Role role, std::string_view suffix = "") {
    const fs::path name = activation_file_name(
        reference_run_id(role, combination.reference_case_name(), cell, combination.backward) +
        std::string(suffix));
    return variant.parent_path() / name.filename();
  };
  ComparedFiles files{variant, beside(Role::reference)};
  files.is_built_in = combination.python.is_null();
  // If the reference uses autocast, the twins have a separate reference without it.
  if (const fs::path wide = beside(Role::reference, kAutocastOff);
      twin && combination.twin->autocast_off && fs::exists(wide))
    files.reference = wide;
  if (!fs::exists(files.variant) || !fs::exists(files.reference)) return std::nullopt;
  if (combination.oracle && fs::exists(beside(Role::oracle))) files.oracle = beside(Role::oracle);
  return files;
}

std::string_view name_of(AxisKind kind) {
  constexpr std::array kNames{"", "token", "head", "channel"};
  return kNames.at(static_cast<size_t>(kind));
}

std::vector<int> TapGrid::long_axes() const {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

std::string TapGrid::axis_label(int axis) const {
  return kinds[axis] == AxisKind::unknown ? fmt::format("axis {}", axis)
                                          : fmt::format("{}s", name_of(kinds[axis]));
}

int64_t TapGrid::column_stride(int axis) const {
  int64_t stride = is_complex(dtype) ? 2 : 1;
  for (int inner = axis + 1; inner < std::ssize(shape); ++inner)
    stride *= inner == row_axis ? 1 : shape[inner];
  return stride;
}

std::vector<bool> TapGrid::along(int axis, const std::vector<bool>& row_flags,
                                 const std::vector<bool>& column_flags) const {
  if (axis == row_axis) return row_flags;
  std::vector<bool> flags(shape[axis]);
  const int64_t stride = column_stride(axis);
  for (int64_t column = 0; column < columns; ++column) {
    if (column_flags[column]) flags[column / stride % shape[axis]] = true;
  }
  return flags;
}

std::vector<const TapGrid::Values*> TapGrid::replicas() const {
  std::vector<const Values*> all{&variant};
  for (const RankPiece& piece : pieces) {
    if (!piece.replica.empty()) all.push_back(&piece.replica);
  }
  return all;
}

GridReader::GridReader(const ComparedFiles& files)
    : variant_(files.variant),
      reference_(files.reference),
      shard_maps_(ShardMapTable::from_json(variant_.placements())),
      parameters_(RunNotes::from_json(reference_.notes()).backward.trained),
      is_built_in_(files.is_built_in) {
  if (files.oracle) oracle_.emplace(*files.oracle);
}

std::optional<TapGrid> GridReader::grid(const std::string& tap, int64_t sample) const {
  const std::optional<Array> reference = reference_.tap(sample, tap);
  if (!reference || reference->size() == 0) return std::nullopt;
  const std::optional<Array> variant = variant_.tap(sample, tap);
  if (!variant || !has_same_shape(variant, *reference)) return std::nullopt;

  const ShardMap* shard_map = shard_maps_.find(tap, sample);
  TapGrid grid{sample, reference->shape(), variant->dtype()};
  grid.is_of_parameter = !is_forward(tap) && parameters_.contains(in_phase(Phase::forward, tap));
  choose_rows(shard_map, grid);
  name_axes(shard_map, grid);
  grid.reference = to_row_major(grid, *reference);
  grid.variant = to_row_major(grid, *variant);
  const std::optional<Array> oracle = oracle_ ? oracle_->tap(sample, tap) : std::nullopt;
  if (oracle && has_same_shape(oracle, *reference)) grid.oracle = to_row_major(grid, *oracle);
  grid.real_rows.assign(grid.rows, true);
  grid.real_columns.assign(grid.columns, true);
  grid.batch = {sample, sample + 1};
  if (shard_map != nullptr) add_pieces(tap, *shard_map, *variant, grid);
  return grid;
}

void GridReader::name_axes(const ShardMap* shard_map, TapGrid& grid) const {
  const auto axes = std::ssize(grid.shape);
  grid.kinds.assign(axes, AxisKind::unknown);
  // A built-in layer declares its tokens as the padded axis. In a Python model, that axis has a dim with
  // `lengths`, which in a larger tensor may as well be frames or image rows.
  if (grid.padded_axes.size() == 1 && (is_built_in_ || axes <= 3))
    grid.kinds[*grid.row_axis] = AxisKind::token;
  if (is_built_in_ && shard_map != nullptr) {
    // See Activation: [batch, tokens, heads, channels], of which only the channels are always there.
    const bool has_tokens = !grid.padded_axes.empty();
    const auto inner =
        axes - 1 - (has_tokens ? grid.row_axis : shard_map->placement.sample_axis).value_or(axes);
    if (inner == 1 || (has_tokens && inner == 2)) grid.kinds.back() = AxisKind::channel;
    if (has_tokens && inner == 2) grid.kinds[axes - 2] = AxisKind::head;
  }
  grid.rows_are_tokens = grid.row_axis && grid.kinds[*grid.row_axis] == AxisKind::token;
}

void GridReader::add_pieces(const std::string& tap, const ShardMap& shard_map, const Array& stored,
                            TapGrid& grid) const {
  grid.batch = shard_map.samples;
  flatten_flags(grid, real_positions(shard_map, grid.sample), grid.real_rows, grid.real_columns);
  bool replicas_disagree = false;
  for (const auto& [rank, region] : shard_map.holders) {
    TapGrid::RankPiece piece{rank};
    flatten_flags(grid, held_positions(shard_map, region, grid.sample), piece.rows, piece.columns);
    // The terms of a partial sum are not replicas.
    const std::optional<Array> values = shard_map.later_terms.empty()
                                            ? variant_.rank_piece(rank, shard_map.samples.begin, tap)
                                            : std::nullopt;
    if (values && values->shape() == extents_of(region) && values->dtype() == stored.dtype()) {
      Array whole = Array::zeros(values->dtype(), shard_map.shape);
      put(*values, region, whole);
      const SampleView view(whole, shard_map.placement, shard_map.samples.size(),
                            grid.sample - grid.batch.begin);
      piece.replica = to_row_major(grid, view.values());
      for (int64_t i = 0; i < std::ssize(piece.replica); ++i) {
        if (!piece.rows[i / grid.columns] || !piece.columns[i % grid.columns])
          piece.replica[i] = grid.variant[i];
      }
      replicas_disagree = replicas_disagree || !std::ranges::equal(std::as_bytes(std::span(piece.replica)),
                                                                   std::as_bytes(std::span(grid.variant)));
    }
    grid.pieces.push_back(std::move(piece));
  }
  for (TapGrid::RankPiece& piece : grid.pieces) {
    if (!replicas_disagree) piece.replica = {};
  }
}

double abs_difference(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a - b) ? std::numeric_limits<double>::infinity() : std::fabs(a - b);
}

std::vector<Range> ranges_where(const std::vector<bool>& flags) {
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < std::ssize(flags); ++i) {
    if (flags[i]) indices.push_back(i);
  }
  return consecutive_ranges(indices);
}

}  // namespace lockstep
