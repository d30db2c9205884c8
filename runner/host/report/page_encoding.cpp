#include "report/page_encoding.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

#include "cases/patch_precision.h"
#include "explain/block_name.h"
#include "history/baseline.h"
#include "os/document.h"

namespace lockstep {
namespace {

std::string both_shapes(const TapRow& row) {
  const auto text = [](const std::optional<Shape>& shape) { return shape ? to_string(*shape) : "absent"; };
  if (row.reference_shape == row.variant_shape) return text(row.reference_shape);
  return fmt::format("{}, here {}", text(row.reference_shape), text(row.variant_shape));
}

std::string row_note(const TapRow& row) {
  if (row.inferred.empty()) return row.note;
  return fmt::format("{}{}inferred: {}", row.note, row.note.empty() ? "" : "; ", row.inferred);
}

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

}  // namespace

Json tap_rows_json(const RunRecord& run, const Trace& trace, TextPool& pool) {
  CombinationRecord shown = trace.combination;
  if (trace.selection.twin) shown.cell.dtype = DType::float32;
  if (trace.selection.twin && shown.twin && shown.twin->autocast_off) shown.cell.patch += kAutocastOff;
  const std::optional<Tolerance> tolerance = recorded_tolerance(run, shown.case_name, shown.cell);
  std::string rows;
  for (const TapRow& row : trace.rows) {
    const Figures& figures = row.figures;
    // In the order of TAP_TEXTS and TAP_FIGURES in page/data.js.
    fmt::format_to(
        std::back_inserter(rows),
        "{}{} {} {} {} {} {} {:.3g} {:.3g} {:.2g} {:.2g} {:.2g} {} {} {:.3g} {:.3g}", rows.empty() ? "" : ";",
        pool.intern(row.tap), pool.intern(std::string(name_of(row.state))), pool.intern(both_shapes(row)),
        pool.intern(row_note(row)), pool.intern(explain::block_of(row.tap)), row.sample, figures.noise_ratio,
        tolerance ? tolerance->limit(figures.elements) : kNoFigure, figures.relative_error,
        figures.max_difference, figures.mean_difference, figures.mismatched, figures.elements,
        figures.reference.mean_abs, figures.variant.mean_abs);
  }
  return {{"twin", trace.selection.twin},
          {"dtype", name_of(shown.cell.dtype)},
          {"first", or_null(trace.first_diverged)},
          {"rows", std::move(rows)}};
}

Json heat_map_json(const ErrorMap& map) {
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
  for (const TapGrid::RankPiece& each : map.pieces) {
    pieces.push_back({{"rank", each.rank},
                      {"tokens", ranges_json(ranges_where(each.rows))},
                      {"channels", ranges_json(ranges_where(each.columns))}});
  }
  return {{"tap", map.tap},
          {"sample", map.sample},
          {"twin", map.from_twin},
          {"shape", to_string(map.shape)},
          {"rowName", map.row_name},
          {"tokens", map.tokens},
          {"channels", map.channels},
          {"tokensPerCell", map.tokens_per_cell},
          {"channelsPerCell", map.channels_per_cell},
          {"columns", map.columns},
          {"cells", std::move(cells)},
          {"levels", kHeatLevels},
          {"low", low},
          {"high", high},
          {"largest", largest},
          {"referenceSize", map.reference_size},
          {"tokenEdges", map.token_edges},
          {"channelEdges", map.channel_edges},
          {"padding", ranges_json(map.padded_tokens)},
          {"pieces", std::move(pieces)}};
}

}  // namespace lockstep
