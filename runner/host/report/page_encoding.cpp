#include "report/page_encoding.h"

#include <fmt/format.h>

#include <iterator>

#include "cases/patch_precision.h"
#include "explain/block_name.h"
#include "history/baseline.h"
#include "os/document.h"
#include "report/findings.h"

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

// What the plot's axis names: a tap's step, or else its block.
std::string section_of(const Trace& trace, const std::string& tap) {
  if (!trace.steps) return explain::block_of(tap);
  const std::optional<StepPlace> place = trace.steps->place_of(tap);
  return place ? fmt::format("step {}", place->step) : "";
}

// The inner taps of an approximate patch are all `ignored`, which would hide the ones that it skips.
std::string state_label(const Trace& trace, const TapRow& row) {
  if (row.state == TapState::ignored && is_judged_by_budget(trace.combination)) {
    if (is_measured(row)) return "measured";
    if (!row.variant_shape) return "skipped";
  }
  return std::string(name_of(row.state));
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
                   rows.empty() ? "" : ";", pool.intern(trace.label(row.tap)),
                   pool.intern(state_label(trace, row)), pool.intern(both_shapes(row)),
                   pool.intern(row_note(row)), pool.intern(section_of(trace, row.tap)),
                   pool.intern(phase_label(row.tap)), row.sample, figures.noise_ratio,
                   tolerance ? tolerance->limit(figures.elements) : kNoFigure, figures.relative_error,
                   figures.max_difference, figures.mean_difference, figures.mismatched, figures.elements,
                   figures.reference.mean_abs, figures.variant.mean_abs);
  }
  const auto& first = shown.verdict.first_divergence;
  return {{"twin", trace.selection.twin},
          {"dtype", name_of(shown.cell.dtype)},
          {"isLossy", is_judged_by_budget(shown)},
          {"first", trace.first_diverged ? Json(trace.label(*trace.first_diverged)) : Json()},
          {"firstLabel", first && first->tap == trace.first_diverged ? Json(first->label()) : Json()},
          {"rows", std::move(rows)}};
}

std::string step_rows(const std::vector<StepError>& steps) {
  std::string rows;
  // In the order of STEP_FIGURES in page/data.js.
  for (const StepError& each : steps) {
    fmt::format_to(std::back_inserter(rows), "{}{} {:.3g} {:.3g} {:.3g} {:.3g} {:d} {}",
                   rows.empty() ? "" : ";", each.step, each.input_error, each.result_error, each.noise,
                   each.noise_ratio, each.has_diverged, each.missing_taps);
  }
  return rows;
}

}  // namespace lockstep
