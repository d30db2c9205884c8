#include "report/findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <span>

#include "core/format.h"
#include "results/status_text.h"

namespace lockstep {
namespace {

// Equal for combinations that belong to one finding, and empty for a plain pass.
std::string finding_key(const CombinationRecord& each) {
  const Verdict& verdict = each.verdict;
  if (const auto& divergence = verdict.first_divergence) {
    return fmt::format("{}\n{}\n{}\n{}", divergence->tap, verdict.kind, each.cell.patch,
                       layout_label(each.cell.layout));
  }
  return verdict.reason + uncompared_taps(verdict);
}

}  // namespace

std::string uncompared_taps(const Verdict& verdict) {
  constexpr size_t kListed = 3;
  std::vector<std::string> parts;
  for (const auto& [state, taps] :
       {std::pair{"unaligned", &verdict.unaligned}, std::pair{"missing", &verdict.missing},
        std::pair{"inconclusive", &verdict.inconclusive}}) {
    if (taps->empty()) continue;
    const auto listed = std::span(*taps).first(std::min(kListed, taps->size()));
    const size_t rest = taps->size() - listed.size();
    parts.push_back(fmt::format("{}: {}{}", state, fmt::join(listed, ", "),
                                rest == 0 ? "" : fmt::format(" and {} more", rest)));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string divergence_place(const Divergence& divergence) {
  return fmt::format("{}, sample {}{}", divergence.tap, divergence.sample,
                     divergence.ranks.empty() ? "" : ", " + rank_list(divergence.ranks));
}

std::string divergence_size(const Divergence& divergence) {
  if (!divergence.relative_error) return divergence.detail;
  return fmt::format("{}; relative error {:.2g}", divergence.detail, *divergence.relative_error);
}

std::string divergence_kind_text(const Verdict& verdict) {
  return verdict.kind + (verdict.from_twin ? ", found in the float32 twin" : "");
}

std::string extra_reason(const Verdict& verdict) {
  const auto& first = verdict.first_divergence;
  return first && verdict.reason.ends_with(first->detail) ? "" : verdict.reason;
}

std::string status_counts(const RunRecord& record, const Style& style) {
  std::map<Status, int> counts;
  for (const CombinationRecord& each : record.combinations) ++counts[each.verdict.status];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [status, count] : counts)
    parts.push_back(status_text(style, status, fmt::format("{} {}", count, name_of(status))));
  return parts.empty() ? "No combinations" : fmt::format("{}", fmt::join(parts, ", "));
}

std::vector<ResultGroup> findings_of(const RunRecord& record) {
  std::vector<ResultGroup> findings;
  std::map<std::string, size_t> indices;
  for (const CombinationRecord& each : record.combinations) {
    const std::string cause = finding_key(each);
    if (cause.empty() && each.verdict.status == Status::pass) continue;
    const std::string key = fmt::format("{}\n{}\n{}", each.case_name, name_of(each.verdict.status), cause);
    const auto [entry, is_new] = indices.try_emplace(key, findings.size());
    if (is_new) findings.emplace_back();
    findings[entry->second].members.push_back(&each);
  }
  std::ranges::stable_sort(findings, {}, &ResultGroup::status);
  return findings;
}

}  // namespace lockstep
