#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "cases/tap_name.h"
#include "core/format.h"
#include "perf/profile_result.h"
#include "perf/table_cells.h"
#include "terminal/table.h"

namespace lockstep {
namespace {

using Cells = std::vector<std::string>;

// A table whose rows have label columns, followed by the same value columns for each side.
class SideBySide {
 public:
  SideBySide(const Json& sides, Cells about, Cells columns)
      : sides_(sides), about_(std::move(about)), columns_(std::move(columns)) {}

  void add(size_t side, const Cells& about, const Cells& cells) {
    const auto [place, is_new] = places_.try_emplace(about, rows_.size());
    if (is_new) rows_.emplace_back(about).resize(width(), "-");
    std::ranges::copy(cells, &rows_[place->second].at(about_.size() + (side * columns_.size())));
  }

  std::string render(const Style& style) const {
    if (rows_.empty()) return "";
    std::vector<Align> alignments(about_.size(), Align::left);
    alignments.resize(width(), Align::right);
    Table table(alignments);
    Cells names(about_.size());
    Cells heading = about_;
    for (const Json& side : sides_) {
      names.resize(names.size() + columns_.size());
      names.back() = style.bold(side.at("name").get<std::string>());
      heading.insert(heading.end(), columns_.begin(), columns_.end());
    }
    for (std::string& cell : heading) cell = style.bold(cell);
    if (sides_.size() > 1) table.add_row(names);
    table.add_row(heading);
    for (const Cells& row : rows_) table.add_row(row);
    return "\n" + table.render();
  }

 private:
  size_t width() const { return about_.size() + (sides_.size() * columns_.size()); }

  const Json& sides_;
  Cells about_;
  Cells columns_;
  std::vector<Cells> rows_;
  std::map<Cells, size_t> places_;
};

std::string short_name(const std::string& name) {
  constexpr size_t kLongest = 60;
  return name.substr(name.starts_with("aten::") ? 6 : 0, kLongest);
}

std::string operator_table(const Json& sides, const Style& style) {
  SideBySide table(sides, {"operator", "shapes", "dtype"}, {"calls", "FLOPs", "time"});
  for (size_t side = 0; side < sides.size(); ++side) {
    for (const Json& row : sides[side].at("operators")) {
      Cells shapes;
      for (const Json& shape : row.at("shapes"))
        shapes.push_back(fmt::format("{}", fmt::join(shape.get<Shape>(), "×")));
      table.add(side,
                {short_name(row.at("name").get<std::string>()), fmt::format("{}", fmt::join(shapes, ", ")),
                 row.at("dtype").get<std::string>()},
                {table_cells::count(row.at("calls")), table_cells::scaled(row.at("flops"), ""),
                 table_cells::milliseconds(row.at("ms"))});
    }
  }
  return table.render(style);
}

// Shows each side's `most` slowest rows, with the other side's figures for the same names.
std::string timed_table(const Json& sides, const char* key, const char* heading, size_t most,
                        const Style& style) {
  std::set<Json> shown;
  for (const Json& side : sides) {
    for (size_t i = 0; i < std::min(most, side.at(key).size()); ++i) shown.insert(side.at(key)[i].at("name"));
  }
  SideBySide table(sides, {heading}, {"calls", "time"});
  for (size_t side = 0; side < sides.size(); ++side) {
    for (const Json& row : sides[side].at(key)) {
      if (!shown.contains(row.at("name"))) continue;
      table.add(side, {short_name(row.at("name").get<std::string>())},
                {table_cells::count(row.at("calls")), table_cells::milliseconds(row.at("ms"))});
    }
  }
  return table.render(style);
}

std::string flops_table(const Json& sides, const std::string& by, const Style& style) {
  SideBySide table(sides, {"by " + by}, {"FLOPs", "share"});
  for (size_t side = 0; side < sides.size(); ++side) {
    const double total = std::max(1.0, sides[side].at("summary").at("total_flops").get<double>());
    for (const auto& entry : sides[side].at("flops_by_" + by).items()) {
      if (by == "module" && !is_selected({TapSelection::Kind::blocks}, entry.key())) continue;
      table.add(side, {short_name(entry.key())},
                {table_cells::scaled(entry.value(), ""),
                 fmt::format("{:.1f}%", 100 * entry.value().get<double>() / total)});
    }
  }
  return table.render(style);
}

std::string summary_table(const Json& profile, const Style& style) {
  const Json& sides = profile.at("sides");
  SideBySide table(sides, {"summary"}, {""});
  Cells notes;
  const auto note = [&](const std::string& text) {
    if (std::ranges::count(notes, text) == 0) notes.push_back(text);
  };
  for (size_t side = 0; side < sides.size(); ++side) {
    const Json& summary = sides[side].at("summary");
    const auto add = [&](const char* label, const std::string& cell) { table.add(side, {label}, {cell}); };
    const auto rate = [&](const char* key) {
      return table_cells::scaled(1e12 * summary.at(key).get<double>(), "FLOP/s");
    };
    add("total time", table_cells::milliseconds(summary.at("total_ms")));
    add("in operators", table_cells::milliseconds(summary.at("operator_ms")));
    add("in matmuls", table_cells::milliseconds(summary.at("matmul_ms")));
    add("in convolutions", table_cells::milliseconds(summary.at("convolution_ms")));
    add("in attention", table_cells::milliseconds(summary.at("attention_ms")));
    if (profile.at("ranks") != 1)
      add("in collectives", table_cells::milliseconds(summary.at("collective_ms")));
    add("operator calls", table_cells::count(summary.at("operator_calls")));
    if (profile.at("environment").at("device") != "cpu") {
      add("kernel launches", table_cells::count(summary.at("kernel_launches")));
      for (const Json& why : summary.at("unavailable")) note(why.get<std::string>());
    }
    add("total FLOPs", table_cells::scaled(summary.at("total_flops"), "FLOP"));
    add("throughput", rate("tflops"));
    add("peak", rate("peak_tflops"));
    add("share of peak", table_cells::figure(summary.at("share_of_peak_percent")) + "%");
    note("The peak is " + summary.at("peak_detail").get<std::string>());
  }
  note(fmt::format("Total time is the p50 of {} without the profiler; the other times are from one with it",
                   counted(profile.at("rounds").get<int64_t>(), "forward")));
  if (!profile.at("trace").is_null()) note("The trace is in " + profile.at("trace").get<std::string>());
  return fmt::format("{}\n{}.\n", table.render(style), fmt::join(notes, ".\n"));
}

}  // namespace

std::string profile_text(const Json& profile, const Style& style) {
  constexpr size_t kOthersShown = 10;
  const Json& sides = profile.at("sides");
  std::string text = fmt::format("{} on {}", style.bold(profile.at("id").get<std::string>()),
                                 table_cells::device(profile.at("environment")));
  if (profile.at("ranks") != 1)
    text += fmt::format("; calls and FLOPs are sums over {} ranks, times are means",
                        profile.at("ranks").get<int>());
  if (sides.size() > 1)
    text += fmt::format("\nThe baseline's patch is {}", sides[0].at("patch").get<std::string>());
  return text + "\n" + operator_table(sides, style) +
         timed_table(sides, "other_operators", "top other operators", kOthersShown, style) +
         timed_table(sides, "collectives", "collective", SIZE_MAX, style) +
         flops_table(sides, "operator", style) + flops_table(sides, "module", style) +
         summary_table(profile, style);
}

}  // namespace lockstep
