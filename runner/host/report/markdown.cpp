// Lists and no tables, which chat programs lack. All text from a case or a model goes in code spans, where
// no renderer sees a link, a tag or a mention.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "cases/source.h"
#include "core/format.h"
#include "core/printable.h"
#include "report/reports.h"
#include "report/summary.h"

namespace lockstep {
namespace {

constexpr size_t kMarkdownItems = 10;
constexpr size_t kLongestFence = 16;
constexpr size_t kMarkdownSpanBytes = 400;
// GitHub refuses a comment of more than 65,536 characters.
constexpr size_t kMarkdownBytes = 60000;

std::string whole_code_span(std::string_view text) {
  std::string safe = text.empty() ? "-" : printable_line(text);
  // Parsers give up on a very long fence, so no run of backticks may call for one.
  const std::string long_run(kLongestFence, '`');
  for (size_t at = safe.find(long_run); at != std::string::npos; at = safe.find(long_run, at))
    safe.replace(at + kLongestFence - 1, 1, "\\x60");
  std::string fence = "`";
  while (safe.find(fence) != std::string::npos) fence += '`';
  // A parser takes one space off each end.
  const bool needs_spaces = fence.size() > 1 || safe.starts_with(' ');
  return fmt::format("{0}{1}{2}{1}{0}", fence, needs_spaces ? " " : "", safe);
}

std::string code_span(std::string_view text) {
  if (text.size() <= kMarkdownSpanBytes) return whole_code_span(text);
  return whole_code_span(clip_utf8(text, kMarkdownSpanBytes)) + "…";
}

// `count` is what the heading says.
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

std::string finding_item(const AlikeResults& finding) {
  const CombinationRecord& first = finding.first();
  std::string text = fmt::format("**{}** {}", name_of(finding.status()), code_span(first.id));
  if (finding.members.size() > 1) text += fmt::format(" and {} more like it", finding.members.size() - 1);
  text += "\n  - " + code_span(first.verdict.reason);
  // Half a command would be worse than none.
  if (is_failing(finding.status())) text += "\n  - rerun: " + whole_code_span(first.rerun);
  return text;
}

std::string findings_section(std::string_view title, const std::vector<AlikeResults>& findings) {
  size_t count = 0;
  for (const AlikeResults& each : findings) count += each.members.size();
  return markdown_section(title, count, findings, finding_item);
}

std::string change_item(const Change& change) {
  return code_span(change.id) +
         (change.before ? fmt::format(", was {}", code_span(name_of(*change.before))) : "");
}

std::string changes_sections(const Changes& changes) {
  const auto drift = [](const Drift& each) {
    return code_span(each.reference) + ": " + code_span(describe(each));
  };
  const auto creep = [](const Creep& each) { return code_span(each.id) + ": " + code_span(describe(each)); };
  const auto setting = [](const EnvironmentChange& each) {
    return fmt::format("{}: {} → {}", code_span(each.name), code_span(each.before), code_span(each.now));
  };
  return markdown_section("References that drifted", changes.drift, drift) +
         markdown_section("Creeping toward the limit", changes.creep, creep) +
         markdown_section("Fixed", changes.fixed, change_item) +
         markdown_section("No longer tested", changes.untested, change_item) +
         markdown_section("New", changes.added, change_item) +
         markdown_section("Gone", changes.gone, change_item) +
         markdown_section("Not checked for drift", changes.unchecked, code_span) +
         markdown_section("Changes in the environment", changes.environment, setting);
}

std::string status_counts(const RunRecord& record) {
  std::map<Status, int> counts;
  for (const CombinationRecord& each : record.combinations) ++counts[each.verdict.status];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [status, count] : counts) parts.push_back(fmt::format("{} {}", count, name_of(status)));
  return parts.empty() ? "Nothing" : fmt::format("{}", fmt::join(parts, ", "));
}

std::string gate_item(const Json& gate) {
  std::string text =
      fmt::format("gate {}: {}", code_span(text_in(gate, "id")), code_span(text_in(gate, "status")));
  if (const std::string reasons = reasons_in(gate); !reasons.empty()) text += ", " + code_span(reasons);
  size_t listed = 0;
  for (const Json& module : member_of(gate, "modules")) {
    if (listed++ == kMarkdownItems) return text + "\n  - and more, in report.html";
    text += fmt::format("\n  - {}: {}", code_span(text_in(module, "name")),
                        code_span(gate_module_summary(module)));
  }
  return text;
}

std::string profile_item(const Json& profile) {
  std::string text = "profile " + code_span(text_in(profile, "id"));
  for (const Json& side : member_of(profile, "sides")) {
    const auto figure = [&](const char* key) {
      const Json& value = member_of(member_of(side, "summary"), key);
      return value.is_number() ? fmt::format("{:.4g}", value.get<double>()) : "?";
    };
    text += fmt::format("\n  - {}: {} ms, {} TFLOP/s, {}% of peak", code_span(text_in(side, "patch")),
                        figure("total_ms"), figure("tflops"), figure("share_of_peak_percent"));
  }
  return text;
}

std::string markdown_history(const std::vector<RunResult>& nights) {
  std::vector<const RunResult*> earlier;
  for (size_t i = nights.size(); i > 1; --i) earlier.push_back(&nights[i - 2]);
  return markdown_section("Earlier runs", earlier, [](const RunResult* night) {
    return code_span(night->folder.string()) + ": " + status_counts(night->record);
  });
}

}  // namespace

std::string report_markdown(const Report& report) {
  const ReportSummary digest = digest_of(report);
  const RunRecord& record = digest.night.record;
  std::string text = fmt::format("### lockstep: {}\n", digest.headline);
  if (!report.nights.empty()) {
    text += fmt::format("\n{} in {}. Results in {}{}.\n", status_counts(record),
                        duration_text(record.seconds), code_span(digest.night.folder.string()),
                        digest.changes ? ", against " + code_span(digest.changes->baseline) : "");
  }
  for (const std::string& problem : digest.problems) text += fmt::format("\n{}\n", code_span(problem));
  text += findings_section("Newly failing", digest.newly_failing);
  text +=
      findings_section(digest.changes ? "Still failing or not run" : "Failing or not run", digest.failing);
  if (digest.changes) text += changes_sections(*digest.changes);
  text += markdown_section("Gates and profiles", report.measurements, [](const Json& each) {
    return is_gate(each) ? gate_item(each) : profile_item(each);
  });
  text += markdown_history(report.nights);
  if (text.size() <= kMarkdownBytes) return text;
  // No code span crosses a line, so the cut opens none.
  return text.substr(0, text.rfind('\n', kMarkdownBytes)) + "\n\nThe rest is in report.html.\n";
}

}  // namespace lockstep
