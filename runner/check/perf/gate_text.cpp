#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <set>

#include "core/format.h"
#include "core/tap_key.h"
#include "perf/gate.h"
#include "perf/statistics.h"
#include "perf/table_cells.h"
#include "results/loop_text.h"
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

std::string budget_text(const Json& approximate) {
  std::vector<std::string> limits;
  for (const auto& [key, words] :
       {std::pair{"relative_error", "relative error at most"}, std::pair{"cosine", "cosine at least"},
        std::pair{"psnr", "PSNR at least"}}) {
    if (const Json& limit = approximate.at("budget").at(key); !limit.is_null())
      limits.push_back(fmt::format("{} {:g}", words, limit.get<double>()));
  }
  return fmt::format("{}", fmt::join(limits, ", "));
}

std::string approximation_table(const Json& gate, const Style& style) {
  Table table;
  table.add_row({style.dim("budget"), budget_text(gate.at("approximate"))});
  for (const auto& [label, line] :
       approximation_lines({.steps = step_errors_from_json(gate.at("steps")),
                            .approximation = approximation_from_json(gate.at("approximate"))}))
    table.add_row({style.dim(label), line});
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
                  gate.at("approximate").is_null() ? gate.at("rule").get<std::string>() : "budget");
  text += range.is_null() ? counted(gate.at("rounds").get<int64_t>(), "round")
                          : "one call of the " + range.at("side").get<std::string>() + " for the profiler";
  text += fmt::format(" after {} to warm up\n", gate.at("warmup").get<int>());
  if (capture.at("file").is_null()) return text;
  return text + fmt::format("capture {} {}\n", capture.at("source") == "file" ? "read from" : "saved to",
                            capture.at("file").get<std::string>());
}

std::string speedup_cell(const Json& module) {
  const Json& interval = module.at("p50_improvement_interval_percent");
  if (module.at("speedup").is_null()) return "-";
  const std::string factor = fmt::format("{:.2f}x", module.at("speedup").get<double>());
  const auto end = [&](size_t i) { return 100 / (100 - interval[i].get<double>()); };
  return interval.is_null() ? factor : fmt::format("{} ({:.2f} to {:.2f})", factor, end(0), end(1));
}

std::vector<std::string> setting_row(const Json& gate, const Json& module, const Style& style) {
  const auto at = [](const Json& object, const char* key) {
    return object.is_null() ? Json() : object.at(key);
  };
  const auto name = module.at("name").get<std::string>();
  const Json& found = gate.at("approximate");
  const Json cosine = at(found, "cosine");
  const bool counts_calls = !found.is_null() && found.at("module_calls") != 0;
  return {gate.at("setting").get<std::string>() + (name == kOutput ? "" : " in " + name),
          coloured_verdict((gate.at("modules").size() == 1 ? gate : module).at("status"), style),
          table_cells::milliseconds(at(module.at("candidate"), "p50_ms")),
          speedup_cell(module),
          table_cells::figure(at(found, "relative_error")),
          cosine.is_null() ? "-" : fmt::format("{:.6f}", cosine.get<double>()),
          table_cells::figure(at(found, "psnr")),
          counts_calls ? fmt::format("{:.0f}%", 100 * found.at("skipped_calls").get<double>() /
                                                    found.at("module_calls").get<double>())
                       : "-",
          table_cells::bytes(at(module.at("candidate"), "peak_allocated_bytes"))};
}

std::string settings_text(const Json& all, const Style& style) {
  Table table = figure_table({"setting", "verdict", "p50", "speedup (95% interval)", "rel. error", "cosine",
                              "PSNR, dB", "calls skipped", "peak memory"},
                             style);
  std::set<std::string> remarks;
  for (const Json& gate : all.at("settings")) {
    for (const Json& module : gate.at("modules")) table.add_row(setting_row(gate, module, style));
    const auto patch = gate.at("patch").get<std::string>();
    if (!gate.at("approximate").is_null())
      remarks.insert(fmt::format("budget of {}: {}\n", patch, budget_text(gate.at("approximate"))));
    for (const Json& note : gate.at("notes"))
      remarks.insert(fmt::format("note on {}: {}\n", patch, note.get<std::string>()));
  }
  return fmt::format("{} on {}\nbaseline {}, {} after {} to warm up\n\n{}\n{}",
                     style.bold(all.at("id").get<std::string>()), table_cells::device(all.at("environment")),
                     all.at("baseline_patch").get<std::string>(),
                     counted(all.at("rounds").get<int64_t>(), "round"), all.at("warmup").get<int>(),
                     table.render("  "), fmt::join(remarks, ""));
}

std::string modules_text(const Json& gate, const Style& style) {
  std::string text = gate_heading(gate, style);
  for (const Json& module : gate.at("modules")) {
    text += fmt::format("\n{}: {}\n", style.bold(module.at("name").get<std::string>()),
                        coloured_verdict(module.at("status"), style));
    if (module.at("candidate").is_null()) continue;
    const Json& parity = module.at("parity");
    text += parity.is_null() ? approximation_table(gate, style) : parity_table(parity, style);
    text += cost_table(module, gate.at("environment").at("device") != "cpu", style) + speed_line(module);
    if (!gate.at("profiler_range").is_null()) text += checksum_table(module, style);
  }
  text += "\n";
  for (const Json& note : gate.at("notes")) text += fmt::format("note: {}\n", note.get<std::string>());
  return text;
}

}  // namespace

std::string gate_text(const Json& gate, const Style& style) {
  std::string text = gate.contains("settings") ? settings_text(gate, style) : modules_text(gate, style);
  for (const Json& reason : gate.at("reasons")) text += reason.get<std::string>() + "\n";
  return text + fmt::format("gate: {}\n", coloured_verdict(gate.at("status"), style));
}

}  // namespace lockstep
