#include "report/run_summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include <span>
#include <vector>

#include "core/format.h"
#include "core/printable.h"
#include "report/findings.h"
#include "report/verdict_matrix.h"
#include "results/status_text.h"
#include "terminal/table.h"

namespace lockstep {
namespace {

class SummaryWriter {
 public:
  SummaryWriter(const std::filesystem::path& folder, const std::string& program, const Style& style)
      : folder_(folder), program_(program), style_(style) {}

  std::string finding(const ResultGroup& finding) const {
    const CombinationRecord& first = finding.first();
    const Status status = first.verdict.status;
    const size_t more = finding.members.size() - 1;
    const std::string others = more == 0 ? "" : fmt::format(" and {} more like it", more);
    Table table;
    for (const auto& [label, text] : details(first)) {
      if (!text.empty()) table.add_row({style_.dim(fmt::format("{:6}", label)), text});
    }
    return fmt::format("{} {}{}\n{}", status_text(style_, status, name_of(status)), printable_line(first.id),
                       style_.dim(others), table.render("  "));
  }

 private:
  using Details = std::vector<std::pair<const char*, std::string>>;

  Details details(const CombinationRecord& each) const {
    const Verdict& verdict = each.verdict;
    if (verdict.first_divergence) return divergence_details(each, *verdict.first_divergence);
    const bool suggests_rerun = verdict.status > Status::skipped && verdict.status != Status::not_run;
    return {{"why", printable(verdict.reason)},
            {"taps", printable_line(uncompared_taps(verdict))},
            {"rerun", suggests_rerun ? each.rerun : ""}};
  }

  Details divergence_details(const CombinationRecord& each, const Divergence& divergence) const {
    const Verdict& verdict = each.verdict;
    const std::string ranks = divergence.ranks.empty() ? "" : ", " + rank_list(divergence.ranks);

    std::vector<std::string> trace{program_, "trace", folder_.string(), each.id};
    if (verdict.from_twin) trace.emplace_back("--twin");

    return {{"first", fmt::format("{}, sample {}{}", style_.bold(printable_line(divergence.tap)),
                                  divergence.sample, ranks)},
            {"off by", printable(divergence_size(divergence))},
            {"kind", divergence_kind_text(verdict)},
            {verdict.status == Status::xfail ? "known" : "why", printable(extra_reason(verdict))},
            {"taps", printable_line(uncompared_taps(verdict))},
            {"rerun", each.rerun},
            {"trace", shell_command(trace)}};
  }

  const std::filesystem::path& folder_;
  const std::string& program_;
  const Style& style_;
};

}  // namespace

std::string run_summary(const RunRecord& record, const std::filesystem::path& folder,
                        const std::string& program, const Style& style) {
  std::string text;
  for (std::span rest(record.combinations); !rest.empty();) {
    const auto is_of_another_case = [&](const auto& each) {
      return each.case_name != rest.front().case_name;
    };
    const auto count = static_cast<size_t>(std::ranges::find_if(rest, is_of_another_case) - rest.begin());
    text += "\n" + verdict_matrix(rest.first(count), style);
    rest = rest.subspan(count);
  }
  const SummaryWriter writer(folder, program, style);
  // The most severe findings come last, so that they stay visible in a terminal.
  for (const ResultGroup& finding : findings_of(record)) text += "\n" + writer.finding(finding);
  return text + fmt::format("\n{} in {}; results in {}\n", status_counts(record, style),
                            duration_text(record.seconds), printable_line(folder.string()));
}

}  // namespace lockstep
