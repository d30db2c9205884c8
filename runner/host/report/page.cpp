// Writes report.html by filling in the page template.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <span>
#include <unordered_map>

#include "core/format.h"
#include "core/printable.h"
#include "os/document.h"
#include "report/details.h"
#include "report/page_template.h"
#include "report/reports.h"
#include "report/summary.h"
#include "report/xml_escape.h"

namespace lockstep {
namespace {

constexpr size_t kRunsShown = 60;

constexpr std::array kPageFields{"id",      "quotedId", "case",       "preset",      "seed",       "dtype",
                                 "batch",   "padding",  "patch",      "layout",      "status",     "reason",
                                 "tap",     "place",    "errorSize",  "kind",        "uncompared", "compared",
                                 "ratio",   "seconds",  "rerunStart", "rerun",       "history",    "basis",
                                 "weights", "loss",     "shortLoss",  "changedState"};

using Histories = std::unordered_map<std::string_view, std::string>;

// Maps each id to one character per run: its Status as a digit, or '-' if that run does not have it.
Histories histories_of(std::span<const SavedRun> runs) {
  Histories histories;
  if (runs.size() < 2) return histories;
  for (size_t run = 0; run < runs.size(); ++run) {
    for (const CombinationRecord& each : runs[run].record.combinations) {
      histories.try_emplace(each.id, runs.size(), '-').first->second[run] =
          static_cast<char>('0' + static_cast<int>(each.verdict.status));
    }
  }
  return histories;
}

std::string short_duration(double seconds) {
  return seconds < 1 ? fmt::format("{:.0f} ms", seconds * 1000) : duration_text(seconds);
}

std::string loss_text(const Approximation& found) {
  return found.figures_text() +
         (found.module_calls == 0
              ? ""
              : fmt::format("; {} of {} module calls skipped", found.skipped_calls, found.module_calls));
}

// For a cell of the matrix: the first figure that has a budget.
std::string short_loss(const Approximation& found) {
  if (!found.budget.relative_error && found.budget.psnr && std::isfinite(found.psnr))
    return fmt::format("{:.3g} dB", found.psnr);
  if (!found.budget.relative_error && found.budget.cosine) return fmt::format("cos {:.5g}", found.cosine);
  return fmt::format("error {:.2g}", found.relative_error);
}

// In the order of kPageFields. Most rerun commands end with the id, so only their shared prefix is stored.
Json combination_row(const CombinationRecord& each, const Histories& histories, TextPool& pool) {
  const Cell& cell = each.cell;
  const Verdict& verdict = each.verdict;
  const auto& first = verdict.first_divergence;
  const std::string quoted_id = shell_command({each.id});
  const bool ends_with_id = each.rerun.ends_with(" " + quoted_id);
  const std::string layout = layout_label(cell.layout);
  const auto history = histories.find(each.id);
  const Approximation* lossy =
      is_judged_by_budget(each) && each.approximation ? &*each.approximation : nullptr;
  const std::array<std::string, kPageFields.size()> texts{
      each.id,
      quoted_id,
      each.case_name,
      cell.preset,
      std::to_string(cell.seed),
      std::string(name_of(cell.dtype)),
      std::to_string(cell.batch),
      cell.trim ? "trim" : "keep",
      cell.patch,
      layout.empty() ? "1 rank" : layout,
      std::string(name_of(verdict.status)),
      extra_reason(verdict),
      first ? first->label() : "",
      first ? divergence_place(*first) : "",
      first ? divergence_size(*first) : "",
      divergence_kind_text(verdict),
      uncompared_taps(verdict),
      each.activations ? std::to_string(verdict.compared) : "",
      each.noise_ratio && lossy == nullptr ? fmt::format("{:.3g}", *each.noise_ratio) : "",
      each.seconds ? short_duration(*each.seconds) : "",
      ends_with_id ? each.rerun.substr(0, each.rerun.size() - quoted_id.size()) : "",
      ends_with_id ? "" : each.rerun,
      history == histories.end() ? "" : history->second,
      verdict.status == Status::pass && lossy == nullptr ? basis_text({{&each}}) : "",
      verdict.weights,
      lossy != nullptr ? loss_text(*lossy) : "",
      lossy != nullptr ? short_loss(*lossy) : "",
      first ? fmt::format("{}", fmt::join(first->changed_state, ", ")) : ""};
  Json row = Json::array();
  for (const std::string& text : texts) row.push_back(pool.intern(text));
  return row;
}

// Encodes each finding as the indices of its members.
Json findings_json(const std::vector<ResultGroup>& findings, const RunRecord& record) {
  Json all = Json::array();
  for (const ResultGroup& finding : findings) {
    Json& members = all.emplace_back(Json::array());
    for (const CombinationRecord* each : finding.members)
      members.push_back(each - record.combinations.data());
  }
  return all;
}

Json changes_for_page(const Changes& changes, TextPool& pool) {
  const auto entry = [&](const std::string& name, const std::string& remark) {
    return Json::array({pool.intern(name), pool.intern(remark)});
  };
  const auto listed = [&](const std::vector<Change>& list) {
    Json json = Json::array();
    for (const Change& each : list) json.push_back(entry(each.id, describe(each)));
    return json;
  };
  Json json{{"baseline", changes.baseline},
            {"referencesChecked", changes.references_checked},
            {"fixed", listed(changes.fixed)},
            {"untested", listed(changes.untested)},
            {"added", listed(changes.added)},
            {"gone", listed(changes.gone)},
            {"other", listed(other_status_changes(changes))}};
  for (const char* key : {"worse", "drift", "creep", "unchecked", "environment"}) json[key] = Json::array();
  for (const ErrorIncrease& each : changes.worse) json["worse"].push_back(entry(each.id, describe(each)));
  for (const Drift& each : changes.drift) json["drift"].push_back(entry(each.reference, describe(each)));
  for (const NoiseIncrease& each : changes.rising_noise)
    json["creep"].push_back(entry(each.id, describe(each)));
  for (const std::string& each : changes.unchecked) json["unchecked"].push_back(entry("", each));
  const auto or_none = [](const std::string& text) { return text.empty() ? "none" : text; };
  for (const auto& [name, before, now] : changes.environment)
    json["environment"].push_back(entry(name, or_none(before) + " → " + or_none(now)));
  return json;
}

Json run_json(const SavedRun& run) {
  std::map<std::string, std::map<std::string, int64_t>> counts;
  for (const CombinationRecord& each : run.record.combinations)
    ++counts[each.case_name][std::string(name_of(each.verdict.status))];
  return {{"folder", run.folder.string()},
          {"ended", run.record.ended},
          {"duration", duration_text(run.record.seconds)},
          {"stopped", run.record.stopped},
          {"cases", counts}};
}

// The data that is embedded for page/data.js. The format is internal.
Json page_data(const Report& report, const ReportSummary& summary) {
  const RunRecord& record = summary.run.record;
  const auto runs = std::span(report.runs).last(std::min(report.runs.size(), kRunsShown));
  const Histories histories = histories_of(runs);
  TextPool pool;

  Json rows = Json::array();
  for (const CombinationRecord& each : record.combinations)
    rows.push_back(combination_row(each, histories, pool));
  Json shown = Json::array();
  for (const SavedRun& run : runs) shown.push_back(run_json(run));
  Json commands;
  for (const char* name : {"trace", "explain", "report"})
    commands[name] = shell_command({report.program, name, summary.run.folder.string()});

  // The pool must come last, because the other entries add to it.
  return {{"headline", summary.headline},
          {"exitCode", exit_code_for(report)},
          {"problems", summary.problems},
          {"runs", std::move(shown)},
          {"runsLeftOut", report.runs.size() - runs.size()},
          {"environment", record.environment},
          {"commands", std::move(commands)},
          {"measurements", report.measurements},
          {"newlyFailing", findings_json(summary.newly_failing, record)},
          {"failing", findings_json(summary.failing, record)},
          {"passes", findings_json(passes_of(record), record)},
          {"remarks", findings_json(summary.remarks, record)},
          {"changes", summary.changes ? changes_for_page(*summary.changes, pool) : Json()},
          {"fields", kPageFields},
          {"combinations", std::move(rows)},
          {"details", details_json(report, summary, pool)},
          {"texts", pool.texts()}};
}

void make_printable(Json& json) {
  if (json.is_string()) json = printable(json.get_ref<const std::string&>());
  if (!json.is_structured()) return;
  for (Json& each : json) make_printable(each);
}

// Only '<' is special inside a script element. In JSON it occurs only in strings, where it can be escaped.
std::string script_text(Json data) {
  make_printable(data);
  std::string text;
  for (const char letter : json_text(data)) {
    if (letter == '<') {
      text += "\\u003c";
    } else {
      text += letter;
    }
  }
  return text;
}

}  // namespace

std::string report_page(const Report& report) {
  const ReportSummary summary = summarize_report(report);
  // In template order. Inserted text is not searched again, so it may contain these placeholders.
  const std::vector<std::pair<std::string_view, std::string>> parts{
      {"@TITLE@", xml_text(summary.headline)},
      {"@SUMMARY@", xml_text(report_markdown(report))},
      {"@DATA@", script_text(page_data(report, summary))}};
  std::string page;
  std::string_view rest = page_template();
  for (const auto& [mark, text] : parts) {
    const size_t at = rest.find(mark);
    page.append(rest.substr(0, at)).append(text);
    rest.remove_prefix(at + mark.size());
  }
  return page.append(rest);
}

}  // namespace lockstep
