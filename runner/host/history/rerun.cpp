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

Rerun rerun_of(const SavedRun& saved) {
  Rerun rerun;
  std::set<std::string> names;
  for (const CombinationRecord& each : saved.record.combinations) {
    if (!is_failing(each.verdict.status) && each.verdict.status != Status::not_run) continue;
    rerun.ids.push_back(each.id);
    names.insert(each.case_name);
  }
  const RunRecord::Origin& origin = saved.record.origin;
  rerun.uses_copies = !std::ranges::all_of(names, [&](const std::string& name) {
    std::error_code ignored;
    return origin.case_files.contains(name) && std::filesystem::exists(origin.case_files.at(name), ignored);
  });
  if (!rerun.uses_copies) rerun.overrides = origin.overrides;
  for (const std::string& name : names) {
    if (rerun.uses_copies) {
      add_copy_of_case(saved, name, rerun.case_files);
    } else {
      rerun.case_files.push_back(origin.case_files.at(name));
    }
  }
  return rerun;
}

std::string rerun_command(const std::string& program, const RunRecord::Origin& origin,
                          const std::string& case_name, const std::string& id) {
  // A bare name is found on PATH from anywhere.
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
