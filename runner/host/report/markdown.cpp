// Writes a report as Markdown. It uses lists, because chat programs do not render tables. All text from a
// case or a model goes in code spans, so that it cannot become a link, a tag or a mention.

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "cases/source.h"
#include "core/format.h"
#include "core/printable.h"
#include "report/reports.h"
#include "report/summary.h"
#include "results/loop_text.h"

namespace lockstep {
namespace {

constexpr size_t kMarkdownItems = 10;
constexpr size_t kLongestFence = 16;
constexpr size_t kMarkdownSpanBytes = 400;
// GitHub rejects a comment of more than 65,536 characters.
constexpr size_t kMarkdownBytes = 60000;

std::string whole_code_span(std::string_view text) {
  std::string safe = text.empty() ? "-" : printable_line(text);
  // Parsers fail on a very long fence, so break up long runs of backticks.
  const std::string long_run(kLongestFence, '`');
  for (size_t at = safe.find(long_run); at != std::string::npos; at = safe.find(long_run, at))
    safe.replace(at + kLongestFence - 1, 1, "\\x60");
  std::string fence = "`";
  while (safe.find(fence) != std::string::npos) fence += '`';
  // Parsers strip one space from each end.
  const bool needs_spaces = fence.size() > 1 || safe.starts_with(' ');
  return fmt::format("{0}{1}{2}{1}{0}", fence, needs_spaces ? " " : "", safe);
}

std::string code_span(std::string_view text) {
  if (text.size() <= kMarkdownSpanBytes) return whole_code_span(text);
  return whole_code_span(clip_utf8(text, kMarkdownSpanBytes)) + "…";
}

// `count` is the number in the heading.
template <typename Items, typename Line>
std::string markdown_section(std::string_view title, size_t count, const Items& items, const Line& line) {
  if (items.empty()) return "";
  std::string text = fmt::format("\n**{} ({})**\n\n", title, count);
  const size_t shown = std::min(items.size(), kMarkdownItems);
  for (size_t i = 0; i < shown; ++i) text += fmt::format("- {}\n", line(items[i]));
  if (shown < items.size()) text += fmt::format("- and {} more, in report.html\n", items.size() - shown);
  return text;
}

template <typename Items, typename Line>
std::string markdown_section(std::string_view title, const Items& items, const Line& line) {
  return markdown_section(title, items.size(), items, line);
}

std::string finding_item(const ResultGroup& finding) {
  const CombinationRecord& first = finding.first();
  std::string text = fmt::format("**{}** {}", name_of(finding.status()), code_span(first.id));
  if (finding.members.size() > 1) text += fmt::format(" and {} more like it", finding.members.size() - 1);
  if (!first.verdict.reason.empty()) text += "\n  - " + code_span(first.verdict.reason);
  for (const auto& [label, line] : approximation_lines(first))
    text += fmt::format("\n  - {}: {}", label, code_span(line));
  if (finding.status() == Status::pass) {
    if (!first.approximation) text += "\n  - " + code_span(basis_text(finding));
    if (const std::string taps = uncompared_taps(first.verdict); !taps.empty())
      text += "\n  - not compared: " + code_span(taps);
  }
  // Never truncate a command.
  if (is_failing(finding.status())) text += "\n  - rerun: " + whole_code_span(first.rerun);
  return text;
}

std::string findings_section(std::string_view title, const std::vector<ResultGroup>& findings) {
  size_t count = 0;
  for (const ResultGroup& each : findings) count += each.members.size();
  return markdown_section(title, count, findings, finding_item);
}

std::string change_item(const Change& change) {
  const std::string statuses = describe(change, "`");
  return code_span(change.id) + (statuses.empty() ? "" : ", " + statuses);
}

std::string changes_sections(const Changes& changes) {
  const auto drift = [](const Drift& each) {
    return code_span(each.reference) + ": " + code_span(describe(each));
  };
  const auto increase = [](const auto& each) {
    return code_span(each.id) + ": " + code_span(describe(each));
  };
  const auto setting = [](const EnvironmentChange& each) {
    return fmt::format("{}: {} → {}", code_span(each.name), code_span(each.before), code_span(each.now));
  };
  return markdown_section("Divergences that got far worse", changes.worse, increase) +
         markdown_section("Other changes of status", other_status_changes(changes), change_item) +
         markdown_section("References that drifted", changes.drift, drift) +
         markdown_section("Noise rising toward the limit", changes.rising_noise, increase) +
         markdown_section("Fixed", changes.fixed, change_item) +
         markdown_section("No longer tested", changes.untested, change_item) +
         markdown_section("New", changes.added, change_item) +
         markdown_section("Gone", changes.gone, change_item) +
         markdown_section("Not checked for drift", changes.unchecked, code_span) +
         markdown_section("Changes in the environment", changes.environment, setting);
}

std::string gate_item(const Json& gate) {
  std::string text =
      fmt::format("gate {}: {}", code_span(gate_name(gate)), code_span(string_member(gate, "status")));
  if (const std::string reasons = joined_reasons(gate); !reasons.empty()) text += ", " + code_span(reasons);
  size_t listed = 0;
  for (const Json& module : json_member(gate, "modules")) {
    if (listed++ == kMarkdownItems) return text + "\n  - and more, in report.html";
    text += fmt::format("\n  - {}: {}", code_span(string_member(module, "name")),
                        code_span(gate_module_summary(gate, module)));
  }
  return text;
}

std::string profile_item(const Json& profile) {
  std::string text = "profile " + code_span(string_member(profile, "id"));
  for (const Json& side : json_member(profile, "sides")) {
    const auto figure = [&](const char* key) {
      const Json& value = json_member(json_member(side, "summary"), key);
      return value.is_number() ? fmt::format("{:.4g}", value.get<double>()) : "?";
    };
    text += fmt::format("\n  - {}: {} ms, {} TFLOP/s, {}% of peak", code_span(string_member(side, "patch")),
                        figure("total_ms"), figure("tflops"), figure("share_of_peak_percent"));
  }
  return text;
}

std::string markdown_history(const std::vector<SavedRun>& runs) {
  std::vector<const SavedRun*> earlier;
  for (size_t i = runs.size(); i > 1; --i) earlier.push_back(&runs[i - 2]);
  return markdown_section("Earlier runs", earlier, [](const SavedRun* run) {
    return code_span(run->folder.string()) + ": " + status_counts(run->record);
  });
}

}  // namespace

std::string report_markdown(const Report& report) {
  const ReportSummary summary = summarize_report(report);
  const RunRecord& record = summary.run.record;
  std::string text = fmt::format("### lockstep: {}\n", summary.headline);
  if (!report.runs.empty()) {
    text += fmt::format("\n{} in {}. Results in {}{}.\n", status_counts(record),
                        duration_text(record.seconds), code_span(summary.run.folder.string()),
                        summary.changes ? ", against " + code_span(summary.changes->baseline) : "");
  }
  for (const std::string& problem : summary.problems) text += fmt::format("\n{}\n", code_span(problem));
  text += findings_section("Newly failing", summary.newly_failing);
  text +=
      findings_section(summary.changes ? "Still failing or not run" : "Failing or not run", summary.failing);
  if (summary.changes) text += changes_sections(*summary.changes);
  std::vector<Json> measurements;
  for (const Json& each : report.measurements)
    std::ranges::copy(gates_in(each), std::back_inserter(measurements));
  text += markdown_section("Gates and profiles", measurements, [](const Json& each) {
    return is_gate(each) ? gate_item(each) : profile_item(each);
  });
  text += findings_section("Passed", passes_of(record));
  text += markdown_history(report.runs);
  if (text.size() <= kMarkdownBytes) return text;
  // Code spans never cross lines, so cutting at a newline leaves none open.
  return text.substr(0, text.rfind('\n', kMarkdownBytes)) + "\n\nThe rest is in report.html.\n";
}

}  // namespace lockstep
