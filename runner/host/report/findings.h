#pragma once

// Groups similar results into findings, and formats the phrases that all report formats share.

#include <string>
#include <vector>

#include "results/run_record.h"
#include "terminal/style.h"

namespace lockstep {

// Combinations of one case with the same status and cause. Reports show the first, and count the others.
struct ResultGroup {
  std::vector<const CombinationRecord*> members;

  const CombinationRecord& first() const { return *members.front(); }
  Status status() const { return first().verdict.status; }
};

// Groups every combination that is not a plain pass, in the order of Status. The result points into `record`.
std::vector<ResultGroup> findings_of(const RunRecord& record);
// Groups every pass by its caveat and its measure of noise. Those with a caveat come first.
std::vector<ResultGroup> passes_of(const RunRecord& record);
// True for a pass that has no reason, compared everything and flipped no near tie.
bool is_plain_pass(const Verdict& verdict);

// True for an approximate patch, unless its verdict comes from the comparison with itself on one rank.
bool is_judged_by_budget(const CombinationRecord& combination);

// What one of the groups of passes rests on. A figure that varies in the group is a range:
// "93% of 30-31 taps compared; noise from the oracle; 1-2 near ties flipped".
std::string basis_text(const ResultGroup& passes);
// "unaligned: a, b and 3 more; missing: c; left out: output[text] (a str)", or "" if all was compared.
std::string uncompared_taps(const Verdict& verdict);
// "transformer_blocks.0.attn.to_q, sample 0, ranks 0, 1"
std::string divergence_place(const Divergence& divergence);
// "3 of 64 elements differ; relative error 0.25"
std::string divergence_size(const Divergence& divergence);
// "logic, found in the float32 twin"
std::string divergence_kind_text(const Verdict& verdict);
// The verdict's reason without its weights, or "" if it only repeats the divergence.
std::string extra_reason(const Verdict& verdict);
// "3 pass, 2 diverged", or "No combinations".
std::string status_counts(const RunRecord& record, const Style& style = {});

}  // namespace lockstep
