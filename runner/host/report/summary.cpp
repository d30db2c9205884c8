#include "report/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/format.h"

namespace lockstep {
namespace {

void read_changes(ReportSummary& digest) {
  const Json& changes = digest.night.record.changes;
  if (changes.is_null()) return;
  try {
    digest.changes = changes_from_json(changes);
  } catch (const std::exception& error) {
    digest.problems.push_back(fmt::format("The comparison with the baseline is damaged: {}", error.what()));
  }
}

void sort_findings(ReportSummary& digest) {
  std::set<std::string_view> new_ids;
  if (digest.changes) {
    for (const Change& each : digest.changes->newly_failing) new_ids.insert(each.id);
  }
  for (AlikeResults& finding : findings_of(digest.night.record)) {
    if (finding.status() < Status::diverged) {
      digest.remarks.push_back(std::move(finding));
      continue;
    }
    AlikeResults fresh;
    AlikeResults old;
    for (const CombinationRecord* each : finding.members)
      (new_ids.contains(each->id) ? fresh : old).members.push_back(each);
    if (!fresh.members.empty()) digest.newly_failing.push_back(std::move(fresh));
    if (!old.members.empty()) digest.failing.push_back(std::move(old));
  }
}

std::string run_headline(const ReportSummary& digest) {
  const RunRecord& record = digest.night.record;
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
  if (failed > 0 && digest.changes) {
    const size_t fresh = digest.changes->newly_failing.size();
    text += fresh == 0 ? ", none of them new" : fmt::format(", {} of them new", fresh);
  }
  if (const int64_t known = count_of(Status::xfail); failed == 0 && known > 0)
    text += fmt::format(", {} diverged as expected", known);
  if (const int64_t skipped = count_of(Status::skipped); failed == 0 && skipped > 0)
    text += fmt::format(", {} skipped", skipped);
  if (not_run > 0) text += fmt::format(", {} not run", not_run);
  return record.stopped.empty() ? text : "Incomplete: " + text;
}

std::string headline_of(const Report& report, const ReportSummary& digest) {
  std::vector<std::string> parts;
  if (!report.nights.empty()) parts.push_back(run_headline(digest));
  const auto gates = std::ranges::count_if(report.measurements, is_gate);
  const auto failed = std::ranges::count_if(report.measurements, [](const Json& each) {
    return is_gate(each) && text_in(each, "status") != "pass";
  });
  if (gates > 0) {
    parts.push_back(fmt::format("{} of {} {}", failed > 0 ? failed : gates, counted(gates, "gate"),
                                failed > 0 ? "failed" : "passed"));
  }
  if (parts.empty()) parts.push_back(counted(std::ssize(report.measurements), "profile"));
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace

ReportSummary digest_of(const Report& report) {
  static const RunResult no_night;
  ReportSummary digest{.night = report.nights.empty() ? no_night : report.nights.back()};
  const RunRecord& record = digest.night.record;
  if (!record.stopped.empty()) digest.problems.push_back("The run is incomplete: " + record.stopped);
  const auto is_skipped = [](const CombinationRecord& each) {
    return each.verdict.status == Status::skipped;
  };
  if (!record.combinations.empty() && std::ranges::all_of(record.combinations, is_skipped))
    digest.problems.emplace_back("Nothing was compared: every combination was skipped");
  read_changes(digest);
  sort_findings(digest);
  digest.headline = headline_of(report, digest);
  return digest;
}

std::string divergence_place(const Divergence& divergence) {
  return fmt::format("{}, sample {}{}", divergence.tap, divergence.sample,
                     divergence.ranks.empty() ? "" : ", " + rank_list(divergence.ranks));
}

bool is_gate(const Json& measurement) { return text_in(measurement, "kind") == "gate"; }

const Json& member_of(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::string text_in(const Json& object, const char* key) {
  const Json& value = member_of(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

std::string reasons_in(const Json& object) {
  std::string text;
  for (const Json& reason : member_of(object, "reasons")) {
    if (reason.is_string()) text.append(text.empty() ? "" : "; ").append(reason.get<std::string>());
  }
  return text;
}

std::string gate_module_summary(const Json& module) {
  const std::string parity = text_in(member_of(module, "parity"), "verdict");
  std::string text = parity.empty() ? "not replayed" : "parity " + parity;
  if (const std::string speed = text_in(module, "speed"); !speed.empty()) text += "; " + speed;
  const Json& gain = member_of(module, "p50_improvement_percent");
  if (gain.is_number()) text += fmt::format("; p50 improvement {:+.1f}%", gain.get<double>());
  const Json& interval = member_of(module, "p50_improvement_interval_percent");
  if (interval.is_array() && interval.size() == 2 && interval[0].is_number() && interval[1].is_number())
    text += fmt::format(" ({:+.1f}% to {:+.1f}%)", interval[0].get<double>(), interval[1].get<double>());
  return text;
}

}  // namespace lockstep
