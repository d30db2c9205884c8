#include "cli/run_history.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cases/load.h"
#include "cases/preset_name.h"
#include "cases/source.h"
#include "core/format.h"
#include "history/baseline.h"
#include "plan/select.h"
#include "results/run_paths.h"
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
  if (const std::set<std::string> variations = wanted_variations(0, ids); !variations.empty()) {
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

void add_copy_of_case(const SavedRun& saved, const std::string& name, std::vector<std::string>& files) {
  for (const std::filesystem::path& folder :
       saved.shards.empty() ? std::vector{saved.folder} : saved.shards) {
    const std::filesystem::path copy = RunPaths{folder}.resolved_case(name);
    if (!std::filesystem::exists(copy)) continue;
    files.push_back(copy.string());
    return;
  }
}

// Prefers the original files, so that a fix to a case takes effect. If any is missing, it uses the run's
// resolved copies, which already include the --set values, and returns false.
bool find_case_files(const SavedRun& saved, const std::set<std::string>& names,
                     std::vector<std::string>& files) {
  const auto& originals = saved.record.origin.case_files;
  const bool all_exist = std::ranges::all_of(names, [&](const std::string& name) {
    std::error_code ignored;
    return originals.contains(name) && std::filesystem::exists(originals.at(name), ignored);
  });
  for (const std::string& name : names) {
    if (all_exist) {
      files.push_back(originals.at(name));
    } else {
      add_copy_of_case(saved, name, files);
    }
  }
  return all_exist;
}

}  // namespace

bool select_failed(const std::string& folder, CaseOptions& options, std::string& device) {
  if (!options.only.empty())
    throw InputError({}, "--rerun-failed chooses the combinations, so leave out --only");
  const SavedRun saved = load_run(folder);
  std::set<std::string> names;
  for (const CombinationRecord& each : saved.record.combinations) {
    if (!is_failing(each.verdict.status) && each.verdict.status != Status::not_run) continue;
    options.only.push_back(each.id);
    names.insert(each.case_name);
  }
  if (options.only.empty()) {
    if (!saved.record.stopped.empty())
      throw InputError({folder}, "it does not say which combinations are left: " + saved.record.stopped);
    fmt::print(stderr, "Nothing to rerun: no combination of {} failed or was left to run\n", folder);
    return false;
  }
  const RunRecord::Origin& origin = saved.record.origin;
  if (!options.paths.empty() || find_case_files(saved, names, options.paths)) {
    options.overrides.insert(options.overrides.begin(), origin.overrides.begin(), origin.overrides.end());
  } else {
    if (options.paths.empty()) throw InputError({folder}, "its case files are gone; name the cases to run");
    fmt::print(stderr, "lockstep: using the copies of the cases in {}, because a case file is missing\n",
               folder);
  }
  if (device.empty()) device = origin.device;
  keep_existing(options.only, options);
  return true;
}

std::optional<SavedRun> load_baseline(const std::string& folder, const std::filesystem::path& out) {
  if (folder.empty()) return std::nullopt;
  std::error_code ignored;
  if (std::filesystem::equivalent(folder, out, ignored))
    throw InputError({}, "--baseline names this very run; give it an earlier one");
  return load_run(folder);
}

RunRecord::Origin origin_of(const Plan& plan, const CaseOptions& options, const std::string& device,
                            const RunPaths& run) {
  RunRecord::Origin origin{.overrides = options.overrides, .device = device};
  // Standard input cannot be read again, so reruns use the run's copy, which includes the --set values.
  if (plan.cases.size() == 1 && plan.cases[0].file == kStandardInput) {
    const std::string& name = plan.cases[0].name;
    origin.case_files[name] = std::filesystem::weakly_canonical(run.resolved_case(name)).string();
    origin.overrides.clear();
    return origin;
  }
  for (const Case& each : plan.cases) {
    // Do not resolve a link to the file itself: the case's relative paths start from the link's folder.
    const std::filesystem::path file = std::filesystem::absolute(each.file);
    origin.case_files[each.name] =
        (std::filesystem::weakly_canonical(file.parent_path()) / file.filename()).string();
  }
  return origin;
}

std::string rerun_command(const std::string& program, const RunRecord::Origin& origin,
                          const std::string& case_name, const std::string& id) {
  // A name without a slash is looked up on PATH, so it works from any folder.
  const bool is_path = program.find('/') != std::string::npos;
  std::vector<std::string> words{
      is_path ? std::filesystem::absolute(program).lexically_normal().string() : program, "run",
      origin.case_files.at(case_name)};
  for (const std::string& each : origin.overrides) words.insert(words.end(), {"--set", each});
  if (origin.device != "auto") words.insert(words.end(), {"--device", origin.device});
  words.insert(words.end(), {"--only", id});
  return shell_command(words);
}

void write_whole_sweep(const std::filesystem::path& folder, const Selection::Shard& shard, const Plan& plan,
                       const CaseOptions& options, const RunRecord::Origin& origin,
                       const std::string& program) {
  RunRecord whole{.origin = origin};
  std::set<const Case*> cases;
  for (const Combination& each : select_combinations(plan.cases, {options.only, options.tags})) {
    const Case& test_case = **cases.insert(&plan.cases[each.case_index]).first;
    whole.combinations.push_back({.id = each.id,
                                  .case_name = test_case.name,
                                  .cell = each.cell,
                                  .rerun = rerun_command(program, origin, test_case.name, each.id)});
  }
  write_sweep(folder, shard, whole, {cases.begin(), cases.end()});
}

Json changes_json(const SavedRun& baseline, const SavedRun& current, const Plan& plan, bool is_part) {
  Changes changes = changes_since(baseline, current);
  if (is_part) {
    std::set<std::string> loaded;
    for (const Case& each : plan.cases) loaded.insert(each.name);
    const std::set<std::string> existing = ids_in(plan.cases);
    std::erase_if(changes.gone, [&](const Change& each) {
      // A rerun generates only the stress variations that it needs.
      if (stress_label_in_id(each.id)) return true;
      return existing.contains(each.id) || !loaded.contains(each.id.substr(0, each.id.find('/')));
    });
  }
  return to_json(changes);
}

}  // namespace lockstep
