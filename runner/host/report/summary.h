#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/findings.h"
#include "report/reports.h"
#include "results/changes.h"

namespace lockstep {

// What the page, the XML and the Markdown all say, so that they can't disagree. It points into its Report.
struct ReportSummary {
  // An empty one if the report has no night.
  const RunResult& night;
  std::optional<Changes> changes;
  // "2 of 96 combinations failed, 1 of them new"
  std::string headline;
  // What is wrong with the run as a whole, though no combination may show it.
  std::vector<std::string> problems;
  std::vector<AlikeResults> newly_failing;
  // The other failures, and then what was not run.
  std::vector<AlikeResults> failing;
  // Passes with a caveat, known divergences, and what was skipped.
  std::vector<AlikeResults> remarks;
};

ReportSummary digest_of(const Report& report);

// "transformer_blocks.0.attn.to_q, sample 0, ranks 0, 1"
std::string divergence_place(const Divergence& divergence);

// Gates and profiles come from files that anyone may have edited, so these take any JSON.
bool is_gate(const Json& measurement);
// Null if there is no such member.
const Json& member_of(const Json& object, const char* key);
// "" if there is no such text.
std::string text_in(const Json& object, const char* key);
// The entries of the list `reasons`, with "; " between them.
std::string reasons_in(const Json& object);
// "parity pass; faster; p50 improvement +12.5% (+9.1% to +15.0%)"
std::string gate_module_summary(const Json& module);

}  // namespace lockstep
