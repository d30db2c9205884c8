#include "report/run_summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <vector>

#include "cases/preset_name.h"
#include "core/format.h"
#include "core/printable.h"
#include "core/suggestions.h"
#include "history/baseline.h"
#include "report/findings.h"
#include "results/loop_text.h"
#include "results/status_text.h"
#include "terminal/table.h"

namespace lockstep {
namespace {

struct Axis {
  const char* name;
  std::string (*value)(const Cell&);
};

constexpr std::array<Axis, 5> kRowAxes{{
    {"preset", [](const Cell& cell) { return cell.preset; }},
    {"patch", [](const Cell& cell) { return cell.patch; }},
    {"dtype", [](const Cell& cell) { return std::string(name_of(cell.dtype)); }},
    {"batch", [](const Cell& cell) { return std::to_string(cell.batch); }},
    {"padding", [](const Cell& cell) { return std::string(cell.trim ? "trim" : "keep"); }},
}};

// Distinct values, in order of first appearance.
struct Values {
  std::vector<std::string> names;
  std::map<std::string, size_t> indices;

  size_t index(const std::string& name) {
    const auto [entry, is_new] = indices.try_emplace(name, names.size());
    if (is_new) names.push_back(name);
    return entry->second;
  }
};

// For each row axis, an index into its values.
using RowKey = std::array<size_t, kRowAxes.size()>;

struct Grid {
  std::array<Values, kRowAxes.size()> axes;
  Values layouts;
  Values seeds;
  std::map<RowKey, std::map<size_t, std::vector<Status>>> cells;

  void add(const Cell& cell, Status status) {
    RowKey key{};
    for (size_t axis = 0; axis < key.size(); ++axis)
      key.at(axis) = axes.at(axis).index(kRowAxes.at(axis).value(cell));
    const std::string layout = layout_label(cell.layout);
    seeds.index(std::to_string(cell.seed));
    cells[key][layouts.index(layout.empty() ? "1 rank" : layout)].push_back(status);
  }
  bool varies(size_t axis) const { return axes.at(axis).names.size() > 1; }
};

std::string heading(const std::string& case_name, const Grid& grid, const Style& style) {
  constexpr size_t kListedSeeds = 6;
  const std::vector<std::string>& seeds = grid.seeds.names;
  std::vector<std::string> facts{
      seeds.size() > kListedSeeds
          ? counted(std::ssize(seeds), "seed")
          : fmt::format("seed{} {}", seeds.size() == 1 ? "" : "s", fmt::join(seeds, ", "))};
  for (size_t axis = 0; axis < kRowAxes.size(); ++axis) {
    const auto& [name, value] = kRowAxes.at(axis);
    const std::string& only = grid.axes.at(axis).names.front();
    if (!grid.varies(axis) && only != value(Cell{})) facts.push_back(fmt::format("{} {}", name, only));
  }
  return fmt::format("{}  {}\n", style.bold(case_name), style.dim(fmt::format("{}", fmt::join(facts, "; "))));
}

// The worst status, with a count of seeds unless all seeds have it.
std::string cell_text(const std::vector<Status>& statuses, const Style& style) {
  const Status worst = std::ranges::max(statuses);
  const auto count = std::ranges::count(statuses, worst);
  if (count == std::ssize(statuses)) return status_text(style, worst, name_of(worst));
  return status_text(style, worst, fmt::format("{} {}/{}", name_of(worst), count, statuses.size()));
}

// A table of one case's statuses, with a column for each layout. All seeds share a cell, and an axis with
// only one value moves to the heading.
std::string verdict_matrix(std::span<const CombinationRecord> combinations, const Style& style) {
  Grid grid;
  for (const CombinationRecord& each : combinations) grid.add(each.cell, each.verdict.status);

  Table table;
  std::vector<std::string> titles;
  for (size_t axis = 0; axis < kRowAxes.size(); ++axis) {
    if (grid.varies(axis)) titles.push_back(style.dim(kRowAxes.at(axis).name));
  }
  for (const std::string& layout : grid.layouts.names) titles.push_back(style.dim(layout));
  table.add_row(titles);

  for (const auto& [key, statuses] : grid.cells) {
    std::vector<std::string> row;
    for (size_t axis = 0; axis < key.size(); ++axis) {
      if (grid.varies(axis)) row.push_back(grid.axes.at(axis).names[key.at(axis)]);
    }
    for (size_t layout = 0; layout < grid.layouts.names.size(); ++layout) {
      const auto found = statuses.find(layout);
      row.push_back(found == statuses.end() ? style.dim("-") : cell_text(found->second, style));
    }
    table.add_row(row);
  }
  return heading(combinations.front().case_name, grid, style) + table.render("  ");
}

// What a case's plain passes rest on. The other passes are findings, which say so themselves.
std::string plain_pass_lines(std::vector<ResultGroup> passes, const std::string& case_name,
                             const Style& style) {
  std::erase_if(passes, [&](const ResultGroup& each) {
    return each.first().case_name != case_name || !is_plain_pass(each.first().verdict);
  });
  std::ranges::stable_sort(passes, std::greater(),
                           [](const ResultGroup& each) { return each.members.size(); });
  std::string text;
  for (const ResultGroup& each : passes) {
    // An example tells the smaller groups from the largest.
    const std::string example = text.empty() ? "" : ", such as " + printable_line(each.first().id);
    text += fmt::format("  {} {}\n", style.dim(fmt::format("passed ({}{}):", each.members.size(), example)),
                        basis_text(each));
  }
  return text;
}

// A skip is no failure, so a kind of stress variation that compared nothing could go unnoticed.
std::string untested_stress_lines(std::span<const CombinationRecord> combinations) {
  std::map<std::string_view, bool> was_tried;
  for (const CombinationRecord& each : combinations) {
    const std::optional<std::string> label = stress_label_of(each.cell.preset);
    if (!label || label == kNanVariation.label) continue;
    std::string_view what = "other sizes";
    if (const ValueVariation* values = value_variation(*label))
      what = values->kind == ValueVariation::Kind::inputs ? "scaled inputs" : "scaled weights";
    was_tried[what] |= each.verdict.status != Status::skipped;
  }
  std::string text;
  for (const auto& [what, tried] : was_tried) {
    if (!tried) text += fmt::format("  --stress did not test {}: every such variation was skipped\n", what);
  }
  return text;
}

std::string finding_text(const ResultGroup& finding, const std::filesystem::path& folder,
                         const std::string& program, const Style& style) {
  const CombinationRecord& first = finding.first();
  const Verdict& verdict = first.verdict;
  const auto& divergence = verdict.first_divergence;
  Table table;
  const auto add = [&](const char* label, const std::string& text) {
    if (!text.empty()) table.add_row({style.dim(fmt::format("{:6}", label)), text});
  };
  add("weight", printable_line(verdict.weights));
  if (divergence) {
    Divergence shown = *divergence;
    shown.tap = style.bold(printable_line(shown.label()));
    shown.key.clear();
    shown.step.reset();
    add("first", divergence_place(shown));
    add("off by", printable(divergence_size(*divergence)));
    add("kind", divergence_kind_text(verdict));
  }
  add(divergence && verdict.status == Status::xfail ? "known" : "why", printable(extra_reason(verdict)));
  for (const auto& [label, text] : approximation_lines(first)) add(label, printable_line(text));
  if (verdict.status == Status::pass && !first.approximation) add("basis", basis_text(finding));
  add("taps", printable_line(uncompared_taps(verdict)));
  if (divergence || is_failing(verdict.status)) add("rerun", first.rerun);
  if (divergence)
    add("trace",
        shell_command({program, "trace", folder.string(), first.id}) + (verdict.from_twin ? " --twin" : ""));

  const size_t more = finding.members.size() - 1;
  return fmt::format(
      "{} {}{}\n{}", status_text(style, verdict.status, name_of(verdict.status)), printable_line(first.id),
      style.dim(more == 0 ? "" : fmt::format(" and {} more like it", more)), table.render("  "));
}

}  // namespace

std::string run_summary(const RunRecord& record, const std::filesystem::path& folder,
                        const std::string& program, const Style& style) {
  const std::vector<ResultGroup> passes = passes_of(record);
  std::string text;
  for (std::span rest(record.combinations); !rest.empty();) {
    const auto is_of_another_case = [&](const auto& each) {
      return each.case_name != rest.front().case_name;
    };
    const auto count = static_cast<size_t>(std::ranges::find_if(rest, is_of_another_case) - rest.begin());
    text += "\n" + verdict_matrix(rest.first(count), style);
    text += plain_pass_lines(passes, rest.front().case_name, style);
    text += untested_stress_lines(rest.first(count));
    rest = rest.subspan(count);
  }
  // The most severe findings come last, so that they stay visible in a terminal.
  for (const ResultGroup& finding : findings_of(record))
    text += "\n" + finding_text(finding, folder, program, style);
  if (!record.cached.empty())
    text += fmt::format("\nFrom the cache: {}\n", printable(first_few(record.cached)));
  text += fmt::format("\n{} in {}; results in {}\n", status_counts(record, style),
                      duration_text(record.seconds), printable_line(folder.string()));
  if (!record.changes.is_null()) text += style.safe(to_text(changes_from_json(record.changes), style));
  return text;
}

}  // namespace lockstep
