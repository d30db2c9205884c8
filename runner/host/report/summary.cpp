#include "report/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/format.h"

namespace lockstep {
namespace {

void read_changes(ReportSummary& summary) {
  const Json& changes = summary.run.record.changes;
  if (changes.is_null()) return;
  try {
    summary.changes = changes_from_json(changes);
  } catch (const std::exception& error) {
    summary.problems.push_back(fmt::format("The comparison with the baseline is damaged: {}", error.what()));
  }
}

void sort_findings(ReportSummary& summary) {
  std::set<std::string_view> new_ids;
  if (summary.changes) {
    for (const Change& each : summary.changes->newly_failing) new_ids.insert(each.id);
  }
  for (ResultGroup& finding : findings_of(summary.run.record)) {
    if (finding.status() < Status::diverged) {
      summary.remarks.push_back(std::move(finding));
      continue;
    }
    ResultGroup added;
    ResultGroup old;
    for (const CombinationRecord* each : finding.members)
      (new_ids.contains(each->id) ? added : old).members.push_back(each);
    if (!added.members.empty()) summary.newly_failing.push_back(std::move(added));
    if (!old.members.empty()) summary.failing.push_back(std::move(old));
  }
}

std::string run_headline(const ReportSummary& summary) {
  const RunRecord& record = summary.run.record;
  const auto count = [&](const auto& wanted) {
    return std::ranges::count_if(record.combinations,
                                 [&](const auto& each) { return wanted(each.verdict.status); });
  };
  const auto count_of = [&](Status wanted) { return count([&](Status status) { return status == wanted; }); };
  const std::string all = counted(std::ssize(record.combinations), "combination");
  const int64_t failed = count(is_failing);
  const int64_t passed = count_of(Status::pass);
  const int64_t not_run = count_of(Status::not_run);
  if (record.combinations.empty()) return "No combinations";

  std::string text =
      fmt::format("{} of {} {}", failed > 0 ? failed : passed, all, failed > 0 ? "failed" : "passed");
  if (failed > 0 && summary.changes) {
    const size_t added = summary.changes->newly_failing.size();
    text += added == 0 ? ", none of them new" : fmt::format(", {} of them new", added);
  }
  if (const int64_t known = count_of(Status::xfail); failed == 0 && known > 0)
    text += fmt::format(", {} diverged as expected", known);
  if (const int64_t skipped = count_of(Status::skipped); failed == 0 && skipped > 0)
    text += fmt::format(", {} skipped", skipped);
  if (summary.changes && !summary.changes->worse.empty())
    text += fmt::format(", {} far worse than before", summary.changes->worse.size());
  if (not_run > 0) text += fmt::format(", {} not run", not_run);
  return record.stopped.empty() ? text : "Incomplete: " + text;
}

std::string headline_of(const Report& report, const ReportSummary& summary) {
  std::vector<std::string> parts;
  if (!report.runs.empty()) parts.push_back(run_headline(summary));
  int64_t gates = 0;
  int64_t failed = 0;
  for (const Json& each : report.measurements) {
    for (const Json& gate : is_gate(each) ? gates_in(each) : std::vector<Json>()) {
      ++gates;
      failed += string_member(gate, "status") == "pass" ? 0 : 1;
    }
  }
  if (gates > 0) {
    parts.push_back(fmt::format("{} of {} {}", failed > 0 ? failed : gates, counted(gates, "gate"),
                                failed > 0 ? "failed" : "passed"));
  }
  if (parts.empty()) parts.push_back(counted(std::ssize(report.measurements), "profile"));
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace

ReportSummary summarize_report(const Report& report) {
  static const SavedRun no_run;
  ReportSummary summary{.run = report.runs.empty() ? no_run : report.runs.back()};
  const RunRecord& record = summary.run.record;
  if (!record.stopped.empty()) summary.problems.push_back("The run is incomplete: " + record.stopped);
  const auto is_skipped = [](const CombinationRecord& each) {
    return each.verdict.status == Status::skipped;
  };
  if (!record.combinations.empty() && std::ranges::all_of(record.combinations, is_skipped))
    summary.problems.emplace_back("Nothing was compared: every combination was skipped");
  read_changes(summary);
  sort_findings(summary);
  summary.headline = headline_of(report, summary);
  return summary;
}

bool is_gate(const Json& measurement) { return string_member(measurement, "kind") == "gate"; }

const Json& json_member(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::string string_member(const Json& object, const char* key) {
  const Json& value = json_member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

std::string joined_reasons(const Json& object) {
  std::string text;
  for (const Json& reason : json_member(object, "reasons")) {
    if (reason.is_string()) text.append(text.empty() ? "" : "; ").append(reason.get<std::string>());
  }
  return text;
}

std::vector<Json> gates_in(const Json& gate) {
  const Json& settings = json_member(gate, "settings");
  return settings.is_array() && !settings.empty() ? settings.get<std::vector<Json>>()
                                                  : std::vector<Json>(1, gate);
}

std::string gate_name(const Json& gate) {
  const std::string setting = string_member(gate, "setting");
  const bool says_more = !setting.empty() && setting != string_member(gate, "patch");
  return string_member(gate, "id") + (says_more ? " (" + setting + ")" : "");
}

std::string gate_module_summary(const Json& gate, const Json& module) {
  const std::string parity = string_member(json_member(module, "parity"), "verdict");
  std::string text = parity.empty() ? "not replayed" : "parity " + parity;
  if (const Json& found = json_member(gate, "approximate"); found.is_object()) {
    const Json& error = json_member(found, "relative_error");
    text =
        "relative error " + (error.is_number() ? fmt::format("{:.3g}", error.get<double>()) : "not finite");
  }
  if (const std::string speed = string_member(module, "speed"); !speed.empty()) text += "; " + speed;
  const Json& gain = json_member(module, "p50_improvement_percent");
  if (gain.is_number()) text += fmt::format("; p50 improvement {:+.1f}%", gain.get<double>());
  const Json& interval = json_member(module, "p50_improvement_interval_percent");
  if (interval.is_array() && interval.size() == 2 && interval[0].is_number() && interval[1].is_number())
    text += fmt::format(" ({:+.1f}% to {:+.1f}%)", interval[0].get<double>(), interval[1].get<double>());
  return text;
}

}  // namespace lockstep
