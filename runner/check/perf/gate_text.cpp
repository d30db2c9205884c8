#include <fmt/format.h>

#include <array>

#include "core/format.h"
#include "perf/gate.h"
#include "perf/statistics.h"
#include "perf/table_cells.h"
#include "results/status_text.h"
#include "terminal/table.h"

namespace lockstep {
namespace {

std::string coloured_verdict(const Json& word, const Style& style) {
  const Status unpassed = word == "fail" || word == "diverged" ? Status::diverged : Status::error;
  return status_text(style, word == "pass" ? Status::pass : unpassed, word.get<std::string>());
}

Table figure_table(std::vector<std::string> heading, const Style& style) {
  std::vector<Align> alignments(heading.size(), Align::right);
  alignments.front() = Align::left;
  Table table(alignments);
  for (std::string& cell : heading) cell = style.dim(cell);
  table.add_row(std::move(heading));
  return table;
}

std::string parity_table(const Json& parity, const Style& style) {
  constexpr std::array kPairs{std::pair{"candidate_vs_baseline", "candidate vs baseline"},
                              std::pair{"baseline_vs_capture", "baseline vs capture"},
                              std::pair{"candidate_vs_capture", "candidate vs capture"},
                              std::pair{"float32_twin", "float32 twin"}};
  Table table =
      figure_table({"", "equal", "differing", "max abs", "mean abs", "noise ratio", "check"}, style);
  for (const auto& [key, label] : kPairs) {
    const Json& pair = parity.at(key);
    if (pair.is_null()) continue;
    const Json& differing = pair.at("differing_elements");
    table.add_row(
        {label, pair.at("equal") == true ? "yes" : "no",
         differing.is_null() ? "-" : fmt::format("{} of {}", differing.dump(), pair.at("elements").dump()),
         table_cells::figure(pair.at("max_abs_difference")),
         table_cells::figure(pair.at("mean_abs_difference")), table_cells::figure(pair.at("noise_ratio")),
         coloured_verdict(pair.at("verdict"), style)});
  }
  return table.render("  ");
}

std::string cost_table(const Json& module, bool on_gpu, const Style& style) {
  std::vector<std::string> heading{"", "min", "p50", "p90", "operators", "peak memory"};
  if (on_gpu) heading.insert(heading.end(), {"reserved", "kernels"});
  Table table = figure_table(heading, style);
  for (const char* name : {"baseline", "candidate"}) {
    const Json& side = module.at(name);
    std::vector<std::string> row{name,
                                 table_cells::milliseconds(side.at("min_ms")),
                                 table_cells::milliseconds(side.at("p50_ms")),
                                 table_cells::milliseconds(side.at("p90_ms")),
                                 table_cells::count(side.at("operator_calls")),
                                 table_cells::bytes(side.at("peak_allocated_bytes")),
                                 table_cells::bytes(side.at("peak_reserved_bytes")),
                                 table_cells::count(side.at("kernel_launches"))};
    row.resize(heading.size());
    table.add_row(std::move(row));
  }
  if (on_gpu) {
    for (const auto& why : module.at("candidate").at("unavailable").items()) {
      if (!why.key().ends_with("_ms"))
        table.add_line(fmt::format("no {}: {}", why.key(), why.value().get<std::string>()));
    }
  }
  return table.render("  ");
}

std::string speed_line(const Json& module) {
  if (module.at("speed").is_null()) return "";
  const std::string lead =
      fmt::format("  p50 improvement {:+.1f}% ({:.3f}x)", module.at("p50_improvement_percent").get<double>(),
                  module.at("speedup").get<double>());
  const Json& interval = module.at("p50_improvement_interval_percent");
  if (interval.is_null())
    return fmt::format("{}; a confidence interval needs {} rounds\n", lead, kLeastRounds);
  return fmt::format("{}, 95% interval {:+.1f}% to {:+.1f}%: {}\n", lead, interval[0].get<double>(),
                     interval[1].get<double>(), module.at("speed").get<std::string>());
}

std::string checksum_table(const Json& module, const Style& style) {
  Table table = figure_table({"checksums", "", "xxh3", "sum"}, style);
  for (const char* side : {"baseline", "candidate"}) {
    for (const Json& each : module.at(side).at("checksums"))
      table.add_row({each.at("tap").get<std::string>(), side, each.at("xxh3").get<std::string>(),
                     each.at("sum").dump()});
  }
  return table.render("  ");
}

std::string gate_heading(const Json& gate, const Style& style) {
  const Json& capture = gate.at("capture");
  const Json& range = gate.at("profiler_range");
  std::string text =
      fmt::format("{} on {}\nbaseline {}, check {}, ", style.bold(gate.at("id").get<std::string>()),
                  table_cells::device(gate.at("environment")), gate.at("baseline_patch").get<std::string>(),
                  gate.at("rule").get<std::string>());
  text += range.is_null() ? counted(gate.at("rounds").get<int64_t>(), "round")
                          : "one call of the " + range.at("side").get<std::string>() + " for the profiler";
  text += fmt::format(" after {} to warm up\n", gate.at("warmup").get<int>());
  if (capture.at("file").is_null()) return text;
  return text + fmt::format("capture {} {}\n", capture.at("source") == "file" ? "read from" : "saved to",
                            capture.at("file").get<std::string>());
}

}  // namespace

std::string gate_text(const Json& gate, const Style& style) {
  std::string text = gate_heading(gate, style);
  for (const Json& module : gate.at("modules")) {
    text += fmt::format("\n{}: {}\n", style.bold(module.at("name").get<std::string>()),
                        coloured_verdict(module.at("status"), style));
    if (module.at("parity").is_null()) continue;
    text += parity_table(module.at("parity"), style);
    text += cost_table(module, gate.at("environment").at("device") != "cpu", style) + speed_line(module);
    if (!gate.at("profiler_range").is_null()) text += checksum_table(module, style);
  }
  text += "\n";
  for (const Json& note : gate.at("notes")) text += fmt::format("note: {}\n", note.get<std::string>());
  for (const Json& reason : gate.at("reasons")) text += reason.get<std::string>() + "\n";
  return text + fmt::format("gate: {}\n", coloured_verdict(gate.at("status"), style));
}

}  // namespace lockstep
