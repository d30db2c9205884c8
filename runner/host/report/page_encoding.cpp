#include "report/page_encoding.h"

#include <fmt/format.h>

#include <iterator>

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

std::string phase_label(std::string_view tap) {
  if (is_forward(tap)) return "forward";
  return phase_of(tap) == Phase::gradient ? "backward" : "updates";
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
    fmt::format_to(std::back_inserter(rows),
                   "{}{} {} {} {} {} {} {} {:.3g} {:.3g} {:.2g} {:.2g} {:.2g} {} {} {:.3g} {:.3g}",
                   rows.empty() ? "" : ";", pool.intern(row.tap),
                   pool.intern(std::string(name_of(row.state))), pool.intern(both_shapes(row)),
                   pool.intern(row_note(row)), pool.intern(explain::block_of(row.tap)),
                   pool.intern(phase_label(row.tap)), row.sample, figures.noise_ratio,
                   tolerance ? tolerance->limit(figures.elements) : kNoFigure, figures.relative_error,
                   figures.max_difference, figures.mean_difference, figures.mismatched, figures.elements,
                   figures.reference.mean_abs, figures.variant.mean_abs);
  }
  const auto& first = shown.verdict.first_divergence;
  return {{"twin", trace.selection.twin},
          {"dtype", name_of(shown.cell.dtype)},
          {"first", or_null(trace.first_diverged)},
          {"firstLabel", first && first->tap == trace.first_diverged ? Json(first->label()) : Json()},
          {"rows", std::move(rows)}};
}

}  // namespace lockstep
