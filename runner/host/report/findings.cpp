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

std::string_view noise_measure(const std::optional<Basis>& basis) {
  if (!basis) return "measure of noise not recorded";
  if (basis->by_jitter > 0)
    return basis->by_oracle > 0 ? "noise from the oracle and jitter" : "noise from jitter";
  return basis->by_oracle > 0 ? "noise from the oracle" : "no measure of noise (equality or allclose)";
}

int64_t flipped_ties(const Verdict& verdict) { return verdict.basis ? verdict.basis->flipped : 0; }

int64_t tap_count(const Verdict& verdict) {
  return verdict.compared + std::ssize(verdict.unaligned) + std::ssize(verdict.missing) +
         std::ssize(verdict.inconclusive);
}

// Rounds down, so that 100 means every tap.
int64_t percent_compared(const Verdict& verdict) {
  return 100 * verdict.compared / std::max<int64_t>(tap_count(verdict), 1);
}

// Equal for combinations of one case and status that belong to one group.
std::string group_key(const CombinationRecord& each) {
  const Verdict& verdict = each.verdict;
  // Each has figures of its own.
  if (each.approximation) return each.id;
  if (const auto& divergence = verdict.first_divergence) {
    return fmt::format("{}\n{}\n{}\n{}\n{}", divergence->tap, verdict.kind, each.cell.patch,
                       layout_label(each.cell.layout), verdict.weights);
  }
  std::string cause = verdict.reason + uncompared_taps(verdict);
  if (verdict.status != Status::pass) return cause;
  return fmt::format("{}\n{}\n{}", cause, noise_measure(verdict.basis), flipped_ties(verdict) > 0);
}

std::vector<ResultGroup> groups_of(const RunRecord& record) {
  std::vector<ResultGroup> groups;
  std::map<std::string, size_t> indices;
  for (const CombinationRecord& each : record.combinations) {
    const std::string key =
        fmt::format("{}\n{}\n{}", each.case_name, name_of(each.verdict.status), group_key(each));
    const auto [entry, is_new] = indices.try_emplace(key, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].members.push_back(&each);
  }
  return groups;
}

bool has_plain_passes(const ResultGroup& group) { return is_plain_pass(group.first().verdict); }

// "3", or "3-5" if the figure varies in the group.
std::string figure_range(const ResultGroup& group, int64_t (*figure)(const Verdict&)) {
  const auto of = [&](const CombinationRecord* each) { return figure(each->verdict); };
  const auto [least, most] = std::ranges::minmax(group.members, {}, of);
  return of(least) == of(most) ? std::to_string(of(least)) : fmt::format("{}-{}", of(least), of(most));
}

}  // namespace

bool is_plain_pass(const Verdict& verdict) {
  return verdict.status == Status::pass && verdict.reason.empty() && uncompared_taps(verdict).empty() &&
         flipped_ties(verdict) == 0;
}

std::string basis_text(const ResultGroup& passes) {
  const auto count = [&](int64_t (*figure)(const Verdict&), std::string_view noun) {
    const std::string range = figure_range(passes, figure);
    return fmt::format("{} {}{}", range, noun, range == "1" ? "" : "s");
  };
  const Verdict& verdict = passes.first().verdict;
  std::string text = fmt::format("{}% of {} compared; {}", figure_range(passes, percent_compared),
                                 count(tap_count, "tap"), noise_measure(verdict.basis));
  if (verdict.basis && verdict.basis->by_oracle > 0 && verdict.basis->by_jitter > 0) {
    text += fmt::format(
        " ({} and {})",
        figure_range(passes, [](const Verdict& each) { return each.basis.value_or(Basis()).by_oracle; }),
        count([](const Verdict& each) { return each.basis.value_or(Basis()).by_jitter; }, "tap"));
  }
  if (flipped_ties(verdict) > 0) text += fmt::format("; {} flipped", count(flipped_ties, "near tie"));
  return text;
}

std::string uncompared_taps(const Verdict& verdict) {
  constexpr size_t kListed = 3;
  const Basis basis = verdict.basis.value_or(Basis());
  std::vector<std::string> parts;
  for (const auto& [state, taps] :
       {std::pair{"unaligned", &verdict.unaligned}, std::pair{"missing", &verdict.missing},
        std::pair{"inconclusive", &verdict.inconclusive}, std::pair{"left out", &basis.left_out}}) {
    if (taps->empty()) continue;
    const auto listed = std::span(*taps).first(std::min(kListed, taps->size()));
    const size_t rest = taps->size() - listed.size();
    parts.push_back(fmt::format("{}: {}{}", state, fmt::join(listed, ", "),
                                rest == 0 ? "" : fmt::format(" and {} more", rest)));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string divergence_place(const Divergence& divergence) {
  return fmt::format("{}, {}sample {}{}", divergence.label(),
                     divergence.is_of_parameter ? "the batch that starts at " : "", divergence.sample,
                     divergence.ranks.empty() ? "" : ", " + rank_list(divergence.ranks));
}

std::string divergence_size(const Divergence& divergence) {
  if (!divergence.relative_error) return divergence.detail;
  return fmt::format("{}; relative error {:.2g}", divergence.detail, *divergence.relative_error);
}

std::string divergence_kind_text(const Verdict& verdict) {
  return verdict.kind + (verdict.against_one_rank ? ", against the same patch on one rank" : "") +
         (verdict.from_twin ? ", found in the float32 twin" : "");
}

std::string extra_reason(const Verdict& verdict) {
  const auto& first = verdict.first_divergence;
  if (verdict.reason == verdict.weights || (first && verdict.reason.ends_with(first->detail))) return "";
  const std::string lead = verdict.weights + "; ";
  return verdict.reason.substr(verdict.reason.starts_with(lead) ? lead.size() : 0);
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
  std::vector<ResultGroup> findings = groups_of(record);
  std::erase_if(findings, has_plain_passes);
  std::ranges::stable_sort(findings, {}, &ResultGroup::status);
  return findings;
}

std::vector<ResultGroup> passes_of(const RunRecord& record) {
  std::vector<ResultGroup> passes = groups_of(record);
  std::erase_if(passes, [](const ResultGroup& each) { return each.status() != Status::pass; });
  std::ranges::stable_sort(passes, {}, has_plain_passes);
  return passes;
}

}  // namespace lockstep
