#include "report/verdict_matrix.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "core/format.h"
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

}  // namespace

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

}  // namespace lockstep
