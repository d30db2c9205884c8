#include "report/tap_rows.h"

#include <fmt/format.h>

#include <iterator>

#include "cases/patch_precision.h"
#include "os/document.h"
#include "report/summary.h"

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

}  // namespace

std::optional<Tolerance> recorded_tolerance(const RunRecord& run, const CombinationRecord& each,
                                            DType dtype) {
  const Json& of_case = member_of(member_of(run.environment, "tolerances"), each.case_name.c_str());
  const Json& entry =
      member_of(member_of(of_case, each.cell.patch.c_str()), std::string(name_of(dtype)).c_str());
  const Json& factor = member_of(entry, "factor");
  if (text_in(entry, "rule") != "calibrated" || !factor.is_number() || factor <= 0) return std::nullopt;
  return Tolerance{.factor = factor.get<double>(),
                   .allows_for_chance = member_of(entry, "allows_for_chance") == true};
}

Json tap_rows_json(const RunRecord& run, const Trace& trace, TextPool& pool) {
  CombinationRecord shown = trace.combination;
  if (trace.selection.twin) shown.cell.dtype = DType::float32;
  if (trace.selection.twin && shown.twin && shown.twin->autocast_off) shown.cell.patch += kAutocastOff;
  const std::optional<Tolerance> tolerance = recorded_tolerance(run, shown, shown.cell.dtype);
  std::string rows;
  for (const TapRow& row : trace.rows) {
    const Figures& figures = row.figures;
    // In the order of TAP_TEXTS and TAP_FIGURES in page/data.js.
    fmt::format_to(
        std::back_inserter(rows), "{}{} {} {} {} {} {:.3g} {:.3g} {:.2g} {:.2g} {:.2g} {} {} {:.3g} {:.3g}",
        rows.empty() ? "" : ";", pool.number_of(row.tap), pool.number_of(std::string(name_of(row.state))),
        pool.number_of(both_shapes(row)), pool.number_of(row_note(row)), row.sample, figures.noise_ratio,
        tolerance ? tolerance->limit(figures.elements) : kNoFigure, figures.relative_error,
        figures.max_difference, figures.mean_difference, figures.mismatched, figures.elements,
        figures.reference.mean_abs, figures.variant.mean_abs);
  }
  return {{"twin", trace.selection.twin},
          {"dtype", name_of(shown.cell.dtype)},
          {"first", or_null(trace.first_diverged)},
          {"rows", std::move(rows)}};
}

}  // namespace lockstep
