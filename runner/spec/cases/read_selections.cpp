#include <fmt/format.h>

#include <algorithm>

#include "cases/limits.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

std::span<const Node> limited_items(Reader& reader, const Node* node) {
  if (node == nullptr || node->is_null()) return {};
  if (items_of(node).size() <= limits::kEntries) return items_of(node);
  reader.fail(node->key_at,
              fmt::format("{} is over the limit of {} entries", in_quotes(node->key), limits::kEntries));
  return {};
}

bool matches_any(const Selector& selector, const std::vector<Cell>& cells) {
  return std::ranges::any_of(cells, [&](const Cell& cell) { return selector.matches(cell); });
}

const char* unmatched_message(const Selector& selector, const std::vector<Cell>& before_exclude) {
  return matches_any(selector, before_exclude) ? "this selector matches only cells that are excluded"
                                               : "this selector matches no cell of the matrix";
}

std::optional<Expectation> read_expectation(Reader& reader, const Node& item, const AxisNames& names) {
  const Fields fields(reader, &item, "an entry of 'expect'", {"match", "tap", "reason", "max_error"});
  std::string tap = reader.text(fields.get("tap")).value_or("*");
  std::string reason = reader.text(fields.get("reason")).value_or("no reason given");
  // A block scalar ends with a line break.
  reason.erase(reason.find_last_not_of('\n') + 1);
  const auto max_error =
      reader.number(fields.get("max_error"), "a number above 0", [](double x) { return x > 0; });
  const Node* match = fields.require("match");
  auto selector = match == nullptr ? std::nullopt : read_selector(reader, *match, names);
  if (!selector) return std::nullopt;
  return Expectation{std::move(*selector), std::move(tap), std::move(reason), max_error};
}

}  // namespace

void read_exclude_and_expect(Reader& reader, const Fields& top, const AxisNames& names,
                             const Matrix& as_written, bool axes_valid, Case& result) {
  // Neither matrix has its `exclude` yet.
  const auto list = [&](const Matrix& matrix) {
    return axes_valid && cell_count(matrix) <= limits::kCells ? cells_of(matrix) : std::vector<Cell>();
  };
  const std::vector<Cell> cells = list(result.matrix);
  const std::vector<Cell> written_cells = list(as_written);
  const Node* exclude = top.get("matrix") == nullptr ? nullptr : top.get("matrix")->find("exclude");
  const auto in_file = [&](const Location& where) { return where.file == result.file.string(); };
  const bool changed = written_cells != cells || (exclude != nullptr && !in_file(exclude->at.location()));

  // True if the selector matches one of the candidates. A selector that --set left without a match is
  // dropped, and any other without a match is an error.
  const auto is_used = [&](const Selector& selector, const Node& item, const std::vector<Cell>& candidates) {
    if (!axes_valid || matches_any(selector, candidates)) return true;
    if (changed && in_file(selector.where) && matches_any(selector, written_cells)) {
      reader.edits().dropped.insert(&item);
    } else {
      reader.fail(selector.where, unmatched_message(selector, cells));
    }
    return false;
  };

  for (const Node& item : limited_items(reader, exclude)) {
    auto selector = read_selector(reader, item, names);
    if (selector && is_used(*selector, item, cells)) result.matrix.exclude.push_back(std::move(*selector));
  }
  const std::vector<Cell> kept = list(result.matrix);
  if (exclude != nullptr && axes_valid && kept.empty()) {
    reader.fail(exclude->key_at, "'exclude' leaves no cell of the matrix");
    axes_valid = false;
  }

  for (const Node& item : limited_items(reader, top.get("expect"))) {
    auto expectation = read_expectation(reader, item, names);
    if (expectation && is_used(expectation->match, item, kept))
      result.expect.push_back(std::move(*expectation));
  }
}

}  // namespace lockstep
