#include "report/plan_listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

#include "core/words.h"
#include "launch/make_job.h"
#include "plan/selected_cases.h"
#include "report/table.h"
#include "store/run_record.h"
#include "subjects/check_case.h"

namespace lockstep {
namespace {

// The bytes of each run's taps. A list of globs is reckoned as all taps, which it can't exceed. Those of a
// Python model are not known, and count as 0.
std::vector<int64_t> estimated_bytes(const Plan& plan) {
  std::map<std::pair<size_t, std::string>, int64_t> elements;
  std::vector<int64_t> bytes;
  bytes.reserve(plan.runs.size());
  for (const Run& run : plan.runs) {
    const Case& test_case = plan.case_of(run);
    const auto [entry, is_new] = elements.try_emplace({run.case_index, run.cell.preset});
    if (is_new && !test_case.model.python) {
      const Blueprint blueprint = blueprint_of(test_case, test_case.presets.at(run.cell.preset));
      const bool blocks_only = test_case.taps.kind == TapSelection::Kind::blocks;
      entry->second =
          test_case.samples * (blocks_only ? blueprint.block_tap_elements : blueprint.tap_elements);
    }
    const DType dtype = run.role == Role::oracle ? widened(run.cell.dtype) : run.cell.dtype;
    bytes.push_back(entry->second * static_cast<int64_t>(size_of(dtype)));
  }
  return bytes;
}

bool is_sized(const Case& test_case) { return !test_case.model.python; }

std::string storage_text(const Plan& plan, int64_t bytes) {
  std::string about = "about " + byte_size(static_cast<double>(bytes));
  if (std::ranges::all_of(selected_cases(plan), [](const Case* each) { return is_sized(*each); }))
    return about;
  return (bytes == 0 ? "" : about + " and ") + "the taps of Python models, whose size is not known yet";
}

int64_t sum(const std::vector<int64_t>& values) {
  return std::accumulate(values.begin(), values.end(), int64_t{0});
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
      table.add_row(
          {each.id, ranks,
           is_sized(plan.cases[each.case_index]) ? byte_size(static_cast<double>(bytes[*each.run])) : "?"});
    } else {
      table.add_row({each.id, ranks, "-", style.dim("skipped: " + each.skip_reason)});
      ++skipped;
    }
  }
  return fmt::format("{}\n{}{} in {}: {} with references, oracles and twins, on up to {}, storing {}\n",
                     table.render(), counted(std::ssize(plan.combinations), "combination"),
                     skipped == 0 ? "" : fmt::format(" ({} skipped)", skipped),
                     counted(std::ssize(selected_cases(plan)), "case"), counted(std::ssize(plan.runs), "run"),
                     counted(widest_run(plan), "rank"), storage_text(plan, sum(bytes)));
}

Json plan_json(const Plan& plan) {
  const std::vector<int64_t> bytes = estimated_bytes(plan);
  Json json;
  json["schema"] = 1;
  json["ranks"] = widest_run(plan);
  json["runs"] = plan.runs.size();
  json["bytes"] = sum(bytes);
  Json& combinations = json["combinations"] = Json::array();
  for (const Combination& each : plan.combinations) {
    Json& entry =
        combinations.emplace_back(combination_json(each.id, plan.cases[each.case_index].name, each.cell));
    entry["ranks"] = each.cell.layout.ranks();
    entry["bytes"] = each.run ? bytes[*each.run] : 0;
    if (each.run && !is_sized(plan.cases[each.case_index])) entry["bytes"] = nullptr;
    entry["skipped"] = each.run ? Json() : Json(each.skip_reason);
  }
  return json;
}

}  // namespace lockstep
