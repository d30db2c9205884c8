#include "report/findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <span>

namespace lockstep {
namespace {

// Equal for combinations that tell the same story, and empty for a pass that has none to tell.
std::string story_of(const CombinationRecord& each) {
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

std::vector<AlikeResults> findings_of(const RunRecord& record) {
  std::vector<AlikeResults> findings;
  std::map<std::string, size_t> indices;
  for (const CombinationRecord& each : record.combinations) {
    const std::string story = story_of(each);
    if (story.empty() && each.verdict.status == Status::pass) continue;
    const std::string key = fmt::format("{}\n{}\n{}", each.case_name, name_of(each.verdict.status), story);
    const auto [entry, is_new] = indices.try_emplace(key, findings.size());
    if (is_new) findings.emplace_back();
    findings[entry->second].members.push_back(&each);
  }
  std::ranges::stable_sort(findings, {}, &AlikeResults::status);
  return findings;
}

}  // namespace lockstep
