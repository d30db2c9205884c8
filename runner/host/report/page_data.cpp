#include "report/page_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <unordered_map>

#include "core/format.h"
#include "report/details.h"

namespace lockstep {
namespace {

constexpr size_t kNightsShown = 60;

constexpr std::array kPageFields{"id",    "word",    "case",       "preset", "seed",       "dtype",
                                 "batch", "padding", "patch",      "layout", "status",     "reason",
                                 "tap",   "place",   "offBy",      "kind",   "uncompared", "compared",
                                 "ratio", "seconds", "rerunStart", "rerun",  "history"};

using Histories = std::unordered_map<std::string_view, std::string>;

// For each id a letter a night: its Status as a digit, or '-' where the night does not have it.
Histories histories_of(std::span<const RunResult> nights) {
  Histories histories;
  if (nights.size() < 2) return histories;
  for (size_t night = 0; night < nights.size(); ++night) {
    for (const CombinationRecord& each : nights[night].record.combinations) {
      histories.try_emplace(each.id, nights.size(), '-').first->second[night] =
          static_cast<char>('0' + static_cast<int>(each.verdict.status));
    }
  }
  return histories;
}

std::string off_by(const Divergence& divergence) {
  if (!divergence.relative_error) return divergence.detail;
  return fmt::format("{}; relative error {:.2g}", divergence.detail, *divergence.relative_error);
}

std::string short_duration(double seconds) {
  return seconds < 1 ? fmt::format("{:.0f} ms", seconds * 1000) : duration_text(seconds);
}

// In the order of kPageFields. Most ids need no quotes and end their rerun command, so they are stored once.
Json combination_row(const CombinationRecord& each, const Histories& histories, TextPool& pool) {
  const Cell& cell = each.cell;
  const Verdict& verdict = each.verdict;
  const auto& first = verdict.first_divergence;
  const std::string word = shell_command({each.id});
  const bool ends_with_id = each.rerun.ends_with(" " + word);
  const std::string layout = layout_label(cell.layout);
  const auto history = histories.find(each.id);
  const std::array<std::string, kPageFields.size()> texts{
      each.id, word, each.case_name, cell.preset, std::to_string(cell.seed), std::string(name_of(cell.dtype)),
      std::to_string(cell.batch), cell.trim ? "trim" : "keep", cell.patch, layout.empty() ? "1 rank" : layout,
      std::string(name_of(verdict.status)),
      // The reason may do no more than repeat the divergence.
      first && verdict.reason.ends_with(first->detail) ? "" : verdict.reason, first ? first->tap : "",
      first ? divergence_place(*first) : "", first ? off_by(*first) : "",
      verdict.kind + (verdict.from_twin ? ", found in the float32 twin" : ""), uncompared_taps(verdict),
      each.activations ? std::to_string(verdict.compared) : "",
      each.noise_ratio ? fmt::format("{:.3g}", *each.noise_ratio) : "",
      each.seconds ? short_duration(*each.seconds) : "",
      ends_with_id ? each.rerun.substr(0, each.rerun.size() - word.size()) : "",
      ends_with_id ? "" : each.rerun, history == histories.end() ? "" : history->second};
  Json row = Json::array();
  for (const std::string& text : texts) row.push_back(pool.number_of(text));
  return row;
}

// Each as the positions of its members.
Json findings_json(const std::vector<AlikeResults>& findings, const RunRecord& record) {
  Json all = Json::array();
  for (const AlikeResults& finding : findings) {
    Json& members = all.emplace_back(Json::array());
    for (const CombinationRecord* each : finding.members)
      members.push_back(each - record.combinations.data());
  }
  return all;
}

Json changes_for_page(const Changes& changes, TextPool& pool) {
  const auto entry = [&](const std::string& name, const std::string& remark) {
    return Json::array({pool.number_of(name), pool.number_of(remark)});
  };
  const auto listed = [&](const std::vector<Change>& list) {
    Json json = Json::array();
    for (const Change& each : list)
      json.push_back(entry(each.id, each.before ? fmt::format("was {}", name_of(*each.before)) : ""));
    return json;
  };
  Json json{{"baseline", changes.baseline},   {"referencesChecked", changes.references_checked},
            {"fixed", listed(changes.fixed)}, {"untested", listed(changes.untested)},
            {"added", listed(changes.added)}, {"gone", listed(changes.gone)}};
  for (const char* key : {"drift", "creep", "unchecked", "environment"}) json[key] = Json::array();
  for (const Drift& each : changes.drift) json["drift"].push_back(entry(each.reference, describe(each)));
  for (const Creep& each : changes.creep) json["creep"].push_back(entry(each.id, describe(each)));
  for (const std::string& each : changes.unchecked) json["unchecked"].push_back(entry("", each));
  const auto or_none = [](const std::string& text) { return text.empty() ? "none" : text; };
  for (const auto& [name, before, now] : changes.environment)
    json["environment"].push_back(entry(name, or_none(before) + " → " + or_none(now)));
  return json;
}

Json night_json(const RunResult& night) {
  std::map<std::string, std::map<std::string, int64_t>> counts;
  for (const CombinationRecord& each : night.record.combinations)
    ++counts[each.case_name][std::string(name_of(each.verdict.status))];
  return {{"folder", night.folder.string()},
          {"ended", night.record.ended},
          {"duration", duration_text(night.record.seconds)},
          {"stopped", night.record.stopped},
          {"cases", counts}};
}

}  // namespace

Json page_data(const Report& report, const ReportSummary& digest) {
  const RunRecord& record = digest.night.record;
  const auto nights = std::span(report.nights).last(std::min(report.nights.size(), kNightsShown));
  const Histories histories = histories_of(nights);
  TextPool pool;

  Json rows = Json::array();
  for (const CombinationRecord& each : record.combinations)
    rows.push_back(combination_row(each, histories, pool));
  Json shown = Json::array();
  for (const RunResult& night : nights) shown.push_back(night_json(night));
  Json commands;
  for (const char* name : {"trace", "explain", "report"})
    commands[name] = shell_command({report.program, name, digest.night.folder.string()});

  // The pool comes last, when all the others have added to it.
  return {{"headline", digest.headline},
          {"exitCode", exit_code_for(report)},
          {"problems", digest.problems},
          {"nights", std::move(shown)},
          {"nightsLeftOut", report.nights.size() - nights.size()},
          {"environment", record.environment},
          {"commands", std::move(commands)},
          {"measurements", report.measurements},
          {"newlyFailing", findings_json(digest.newly_failing, record)},
          {"failing", findings_json(digest.failing, record)},
          {"remarks", findings_json(digest.remarks, record)},
          {"changes", digest.changes ? changes_for_page(*digest.changes, pool) : Json()},
          {"fields", kPageFields},
          {"combinations", std::move(rows)},
          {"details", details_json(report, digest, pool)},
          {"texts", pool.texts()}};
}

}  // namespace lockstep
