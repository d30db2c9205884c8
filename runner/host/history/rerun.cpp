#include "history/rerun.h"

#include <algorithm>
#include <set>

#include "core/format.h"
#include "results/changes.h"
#include "results/run_paths.h"

namespace lockstep {
namespace {

void add_copy_of_case(const SavedRun& saved, const std::string& name, std::vector<std::string>& files) {
  for (const std::filesystem::path& folder :
       saved.shards.empty() ? std::vector{saved.folder} : saved.shards) {
    const std::filesystem::path copy = RunPaths{folder}.resolved_case(name);
    if (!std::filesystem::exists(copy)) continue;
    files.push_back(copy.string());
    return;
  }
}

}  // namespace

FailedCombinations failed_combinations(const SavedRun& saved) {
  FailedCombinations failed;
  std::set<std::string> names;
  for (const CombinationRecord& each : saved.record.combinations) {
    if (!is_failing(each.verdict.status) && each.verdict.status != Status::not_run) continue;
    failed.ids.push_back(each.id);
    names.insert(each.case_name);
  }
  const RunRecord::Origin& origin = saved.record.origin;
  failed.uses_copies = !std::ranges::all_of(names, [&](const std::string& name) {
    std::error_code ignored;
    return origin.case_files.contains(name) && std::filesystem::exists(origin.case_files.at(name), ignored);
  });
  if (!failed.uses_copies) failed.overrides = origin.overrides;
  for (const std::string& name : names) {
    if (failed.uses_copies) {
      add_copy_of_case(saved, name, failed.case_files);
    } else {
      failed.case_files.push_back(origin.case_files.at(name));
    }
  }
  return failed;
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

}  // namespace lockstep
