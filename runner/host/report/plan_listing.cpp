#include "report/plan_listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/format.h"
#include "launch/make_job.h"
#include "launch/size_estimate.h"
#include "plan/selected_cases.h"
#include "results/run_record.h"
#include "terminal/table.h"

namespace lockstep {
namespace {

// Estimates the bytes of tensors that each run stores, if everything passes and nothing is pruned.
std::vector<int64_t> estimated_bytes(const Plan& plan) {
  const std::vector<SizeEstimate> estimates = estimate_sizes(plan);
  std::vector<int64_t> bytes;
  bytes.reserve(plan.runs.size());
  for (size_t run = 0; run < plan.runs.size(); ++run) {
    const Store store = plan.case_of(plan.runs[run]).store;
    bytes.push_back(store == Store::failures || store == Store::none ? 0 : estimates[run].tensors);
  }
  return bytes;
}

bool has_known_size(const Case& test_case) { return !test_case.model.python; }

std::string storage_text(const Plan& plan, int64_t bytes) {
  std::string about = "about " + byte_size(static_cast<double>(bytes));
  if (const int64_t working = minimum_storage(plan).working; working > bytes)
    about += fmt::format(" ({} while it runs)", byte_size(static_cast<double>(working)));
  if (std::ranges::all_of(selected_cases(plan), [](const Case* each) { return has_known_size(*each); }))
    return about;
  return (bytes == 0 ? "" : about + " and ") + "the taps of Python models, whose size is not known yet";
}

}  // namespace

std::string plan_text(const Plan& plan, const Style& style) {
  const std::vector<int64_t> bytes = estimated_bytes(plan);
  Table table({Align::left, Align::right, Align::right});
  table.add_row({style.dim("combination"), style.dim("ranks"), style.dim("storage")});
  int64_t skipped = 0;
  for (const Combination& each : plan.combinations) {
    const std::string ranks = std::to_string(each.cell.layout.ranks());
    if (each.run) {
      table.add_row({each.id, ranks,
                     has_known_size(plan.cases[each.case_index])
                         ? byte_size(static_cast<double>(bytes[*each.run]))
                         : "?"});
    } else {
      table.add_row({each.id, ranks, "-", style.dim("skipped: " + each.skip_reason)});
      ++skipped;
    }
  }
  return fmt::format("{}\n{}{} in {}: {} with references, oracles and twins, on up to {}, storing {}\n",
                     table.render(), counted(std::ssize(plan.combinations), "combination"),
                     skipped == 0 ? "" : fmt::format(" ({} skipped)", skipped),
                     counted(std::ssize(selected_cases(plan)), "case"), counted(std::ssize(plan.runs), "run"),
                     counted(widest_run(plan), "rank"),
                     storage_text(plan, std::reduce(bytes.begin(), bytes.end())));
}

Json plan_json(const Plan& plan) {
  const std::vector<int64_t> bytes = estimated_bytes(plan);
  Json json;
  json["schema"] = 1;
  json["ranks"] = widest_run(plan);
  json["runs"] = plan.runs.size();
  json["bytes"] = std::reduce(bytes.begin(), bytes.end());
  json["working_bytes"] = minimum_storage(plan).working;
  Json& combinations = json["combinations"] = Json::array();
  for (const Combination& each : plan.combinations) {
    Json& entry =
        combinations.emplace_back(combination_json(each.id, plan.cases[each.case_index].name, each.cell));
    entry["tags"] = plan.cases[each.case_index].tags;
    entry["ranks"] = each.cell.layout.ranks();
    entry["bytes"] = each.run ? bytes[*each.run] : 0;
    if (each.run && !has_known_size(plan.cases[each.case_index])) entry["bytes"] = nullptr;
    entry["skipped"] = each.run ? Json() : Json(each.skip_reason);
  }
  return json;
}

}  // namespace lockstep
