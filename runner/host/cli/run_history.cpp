#include "cli/run_history.h"

#include <fmt/format.h>

#include <set>

#include "cases/load.h"
#include "cases/preset_name.h"
#include "core/format.h"
#include "history/baseline.h"
#include "history/rerun.h"
#include "plan/select.h"
#include "plan/selected_cases.h"
#include "results/shards.h"
#include "stress/stress.h"

namespace lockstep {
namespace {

std::set<std::string> ids_in(const std::vector<Case>& cases) {
  std::set<std::string> ids;
  for (Combination& each : select_combinations(cases, {})) ids.insert(std::move(each.id));
  return ids;
}

// Removes the ids that no longer exist, because a case was edited after the run.
void keep_existing(std::vector<std::string>& ids, const CaseOptions& options) {
  std::vector<Case> cases = load_cases({options.paths.begin(), options.paths.end()}, options.overrides);
  if (const std::set<int> variations = wanted_variations(0, ids); !variations.empty()) {
    for (Case& each : cases) each = stress_case(each, variations).test_case;
  }
  const std::set<std::string> existing = ids_in(cases);
  const auto is_gone = [&](const std::string& id) { return !existing.contains(id); };
  const auto first = std::ranges::find_if(ids, is_gone);
  if (first == ids.end()) return;
  const std::string example = ", such as " + *first;
  const size_t gone = std::erase_if(ids, is_gone);
  if (ids.empty())
    throw InputError({}, "the cases no longer have any of the combinations that failed" + example);
  fmt::print(stderr, "lockstep: the cases no longer have {} that failed{}\n",
             counted(static_cast<int64_t>(gone), "combination"), example);
}

}  // namespace

bool select_failed(const std::string& folder, CaseOptions& options, std::string& device) {
  if (!options.only.empty())
    throw InputError({}, "--rerun-failed chooses the combinations, so leave out --only");
  const SavedRun saved = load_run(folder);
  FailedCombinations failed = failed_combinations(saved);
  if (failed.ids.empty()) {
    if (!saved.record.stopped.empty())
      throw InputError({folder}, "it does not say which combinations are left: " + saved.record.stopped);
    fmt::print(stderr, "Nothing to rerun: no combination of {} failed or was left to run\n", folder);
    return false;
  }
  if (options.paths.empty()) {
    if (failed.case_files.empty())
      throw InputError({folder}, "its case files are gone; name the cases to run");
    if (failed.uses_copies)
      fmt::print(stderr, "lockstep: using the copies of the cases in {}, because a case file is missing\n",
                 folder);
    options.paths = std::move(failed.case_files);
  } else {
    failed.overrides = saved.record.origin.overrides;
  }
  options.overrides.insert(options.overrides.begin(), failed.overrides.begin(), failed.overrides.end());
  if (device.empty()) device = saved.record.origin.device;
  keep_existing(failed.ids, options);
  options.only = std::move(failed.ids);
  return true;
}

std::optional<SavedRun> load_baseline(const std::string& folder, const std::filesystem::path& out) {
  if (folder.empty()) return std::nullopt;
  std::error_code ignored;
  if (std::filesystem::equivalent(folder, out, ignored))
    throw InputError({}, "--baseline names this very run; give it an earlier one");
  return load_run(folder);
}

RunRecord::Origin origin_of(const Plan& plan, const CaseOptions& options, const std::string& device) {
  RunRecord::Origin origin{.overrides = options.overrides, .device = device};
  for (const Case& each : plan.cases) {
    // Do not resolve a link to the file itself: the case's relative paths start from the link's folder.
    const std::filesystem::path file = std::filesystem::absolute(each.file);
    origin.case_files[each.name] =
        (std::filesystem::weakly_canonical(file.parent_path()) / file.filename()).string();
  }
  return origin;
}

void write_sweep_if_shard(const std::filesystem::path& folder, const Plan& plan, const CaseOptions& options,
                          const RunRecord::Origin& origin, const std::string& program) {
  const std::optional<Selection::Shard> shard = parse_shard(options.shard);
  if (!shard) return;
  RunRecord whole{.origin = origin};
  std::set<const Case*> cases;
  for (const Combination& each : select_combinations(plan.cases, {options.only, options.tags})) {
    const Case& test_case = **cases.insert(&plan.cases[each.case_index]).first;
    whole.combinations.push_back({.id = each.id,
                                  .case_name = test_case.name,
                                  .cell = each.cell,
                                  .rerun = rerun_command(program, origin, test_case.name, each.id)});
  }
  write_sweep(folder, *shard, whole, {cases.begin(), cases.end()});
}

Json changes_json(const SavedRun& baseline, const SavedRun& current, const Plan& plan, bool is_part) {
  Changes changes = changes_since(baseline, current);
  if (is_part) {
    std::set<std::string> loaded;
    for (const Case& each : plan.cases) loaded.insert(each.name);
    const std::set<std::string> existing = ids_in(plan.cases);
    std::erase_if(changes.gone, [&](const Change& each) {
      // A rerun generates only the stress variations that it needs.
      if (stress_number_in_id(each.id)) return true;
      return existing.contains(each.id) || !loaded.contains(each.id.substr(0, each.id.find('/')));
    });
  }
  return to_json(changes);
}

}  // namespace lockstep
