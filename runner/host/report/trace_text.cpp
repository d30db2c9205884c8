#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/format.h"
#include "core/printable.h"
#include "report/findings.h"
#include "report/trace.h"
#include "results/status_text.h"
#include "terminal/table.h"

namespace lockstep {
namespace {

constexpr std::string_view kDetailIndent = "    ";
constexpr std::string_view kMark = "^^^ first divergence";

std::string figure(double value, int digits) {
  return std::isnan(value) ? "-" : fmt::format("{:.{}g}", value, digits);
}

std::string difference(double value) {
  return std::isnan(value) || value == 0 ? figure(value, 1) : fmt::format("{:.1e}", value);
}

std::string header(const Trace& trace, Style style) {
  const Verdict& verdict = trace.combination.verdict;
  std::string text = fmt::format("{}\n{}{}{}\n", style.bold(trace.combination.id),
                                 status_text(style, verdict.status, name_of(verdict.status)),
                                 verdict.reason.empty() ? "" : ": ", printable(verdict.reason));
  if (const auto& first = verdict.first_divergence) {
    text += fmt::format("first divergence: {}, kind {}\n", printable_line(divergence_place(*first)),
                        verdict.kind);
    if (verdict.from_twin && !trace.selection.twin) {
      text += "It was found in the float32 twin: add --twin to see those figures.\n";
    }
  }
  if (trace.selection.twin && trace.combination.twin) {
    text += fmt::format("These are the figures of its float32 twin, {}.\n", trace.combination.twin->id);
  }
  return text;
}

std::string why_no_figures(const Trace& trace) {
  if (trace.combination.verdict.status == Status::skipped) return "it was skipped";
  if (trace.file) return "no tap was recorded";
  return trace.selection.twin ? "the twin did not finish" : "it did not finish";
}

// Uses the colour of the most similar status.
std::string state_cell(TapState state, Style style) {
  if (state == TapState::pass) return status_text(style, Status::pass, name_of(state));
  if (state == TapState::diverged) return status_text(style, Status::diverged, name_of(state));
  return status_text(style, state == TapState::ignored ? Status::skipped : Status::xfail, name_of(state));
}

std::vector<std::string> verdict_cells(const Trace& trace, const TapRow& row, Style style) {
  const Figures& figures = row.figures;
  const std::optional<Shape> worst = worst_position(row);
  return {printable_line(trace.label(row.tap)),
          difference(figures.max_difference),
          difference(figures.mean_difference),
          (has_approximate_median(row) ? "~" : "") + difference(figures.median_difference),
          is_measured(row) ? fmt::format("{}/{}", figures.mismatched, figures.elements) : "-",
          worst ? to_string(*worst) : "-",
          figure(figures.noise_ratio, 3),
          state_cell(row.state, style)};
}

std::vector<std::string> side_cells(const std::optional<Shape>& shape, const Summary& summary) {
  if (!shape) return {"absent"};
  return {to_string(*shape),
          "mean abs " + figure(summary.mean_abs, 4),
          "sum " + figure(summary.sum, 4),
          "min " + figure(summary.min, 4),
          "max " + figure(summary.max, 4),
          summary.not_finite == 0 ? "" : fmt::format("{} not finite", summary.not_finite)};
}

// Adds a line for each side, or one line if both print the same. Returns the number of lines.
size_t add_sides(const TapRow& row, Table& sides) {
  const auto add = [&](const char* side, std::vector<std::string> cells) {
    cells.insert(cells.begin(), {fmt::format("sample {}", row.sample), side});
    sides.add_row(std::move(cells));
  };
  const std::vector<std::string> reference = side_cells(row.reference_shape, row.figures.reference);
  const std::vector<std::string> variant = side_cells(row.variant_shape, row.figures.variant);
  if (reference == variant) {
    add("both", reference);
    return 1;
  }
  add("reference", reference);
  add("variant", variant);
  return 2;
}

// The line below a tap's figures: its note, in bold and after a mark if the tap is a first divergence.
std::string note_line(const Trace& trace, const TapRow& row, Style style) {
  const Verdict& verdict = trace.combination.verdict;
  // The twin's first divergence may be at a different tap than this run's.
  const bool found_by_twin = verdict.from_twin && !trace.selection.twin;
  std::string note = printable(row.note);
  if (trace.is_first_divergence(row)) {
    const std::string dtype =
        found_by_twin ? fmt::format(" in {}", name_of(trace.combination.cell.dtype)) : "";
    return style.bold(fmt::format("{}{}{}{}", kMark, dtype, note.empty() ? "" : ": ", note));
  }
  if (found_by_twin && verdict.first_divergence && verdict.first_divergence->tap == row.tap)
    return style.bold(fmt::format("{} in the float32 twin{}{}", kMark, note.empty() ? "" : "; here ", note));
  return note;
}

// One line per tap would need about 200 columns, so each side's statistics go below the comparison.
std::string tap_table(const Trace& trace, Style style) {
  Table sides;
  std::vector<size_t> side_counts;
  side_counts.reserve(trace.rows.size());
  for (const TapRow& row : trace.rows) side_counts.push_back(add_sides(row, sides));
  const std::vector<std::string> side_lines = sides.lines(kDetailIndent);

  constexpr Align kRight = Align::right;
  Table table({Align::left, kRight, kRight, kRight, kRight, Align::left, kRight});
  table.add_row({"", "max", "mean", "median", "", "worst", "noise"});
  table.add_row({"tap", "diff", "diff", "diff", "mismatched", "index", "ratio", "state"});
  auto side_line = side_lines.begin();
  for (size_t i = 0; i < trace.rows.size(); ++i) {
    table.add_row(verdict_cells(trace, trace.rows[i], style));
    for (size_t side = 0; side < side_counts[i]; ++side) table.add_line(style.dim(*side_line++));
    if (const std::string& inferred = trace.rows[i].inferred; !inferred.empty())
      table.add_line(style.dim(fmt::format("{}inferred: {}", kDetailIndent, printable_line(inferred))));
    if (const std::string note = note_line(trace, trace.rows[i], style); !note.empty())
      table.add_line(std::string(kDetailIndent) + note);
  }
  return table.render();
}

}  // namespace

std::string to_text(const Trace& trace, Style style) {
  std::string text = header(trace, style);
  if (trace.rows.empty()) return text + fmt::format("There are no figures: {}.\n", why_no_figures(trace));
  if (!trace.selection.sample) text += "Each tap shows its worst sample.\n";
  text += "\n" + tap_table(trace, style);
  if (std::ranges::any_of(trace.rows, has_approximate_median)) {
    text += fmt::format("\n~ approximate: above {} elements, the median is that of an even sample\n",
                        kExactMedianElements);
  }
  return text;
}

}  // namespace lockstep
