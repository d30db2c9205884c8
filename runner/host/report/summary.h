#pragma once

// The headline and findings of a report. The page, the XML and the Markdown share them, so they always agree.

#include <optional>
#include <string>
#include <vector>

#include "report/findings.h"
#include "report/reports.h"
#include "results/changes.h"

namespace lockstep {

// Points into the Report that it was made from.
struct ReportSummary {
  // The last run, or an empty one if the report has none.
  const SavedRun& run;
  std::optional<Changes> changes;
  // "2 of 96 combinations failed, 1 of them new"
  std::string headline;
  // Problems of the run as a whole, such as being incomplete.
  std::vector<std::string> problems;
  std::vector<ResultGroup> newly_failing;
  // The other failures, then the combinations that were not run.
  std::vector<ResultGroup> failing;
  // Passes with a caveat, expected divergences, and skipped combinations.
  std::vector<ResultGroup> remarks;
};

ReportSummary summarize_report(const Report& report);

// Gate and profile files may have been edited, so these functions accept any JSON.
bool is_gate(const Json& measurement);
// Null if there is no such member.
const Json& json_member(const Json& object, const char* key);
// "" if there is no such member, or it is not a string.
std::string string_member(const Json& object, const char* key);
// Joins the list `reasons` with "; ".
std::string joined_reasons(const Json& object);
// The gates of its settings, or else the gate itself.
std::vector<Json> gates_in(const Json& gate);
// Its id, and its setting if that says more than the patch's name.
std::string gate_name(const Json& gate);
// "parity pass; faster; p50 improvement +12.5% (+9.1% to +15.0%)"
std::string gate_module_summary(const Json& gate, const Json& module);

}  // namespace lockstep
