#include "history/commits.h"

#include <chrono>
#include <set>
#include <sstream>
#include <system_error>

#include "inputs/case_files.h"
#include "os/file_io.h"
#include "os/process.h"
#include "plan/selected_cases.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

void add_work_tree(const fs::path& path, std::set<fs::path>& trees) {
  std::error_code ignored;
  for (fs::path each = fs::canonical(path, ignored); each.has_relative_path(); each = each.parent_path()) {
    if (!fs::exists(each / ".git", ignored)) continue;
    trees.insert(each);
    return;
  }
}

template <typename Map>
void add_python_path(const Map& variables, std::set<fs::path>& trees) {
  for (const auto& [name, value] : variables) {
    if (name != "PYTHONPATH") continue;
    std::istringstream folders(value);
    for (std::string folder; std::getline(folders, folder, ':');) add_work_tree(folder, trees);
  }
}

// Returns "" if git is missing, fails or times out, or if the tree has no commit.
std::string commit_of(const fs::path& tree, const fs::path& temporary) {
  constexpr std::string_view kCommitLine = "# branch.oid ";
  constexpr size_t kDigits = 12;
  std::string output;
  try {
    replace_file(temporary, "");
    Process git({{"git", "--no-optional-locks", "-C", tree.string(), "status", "--porcelain=v2", "--branch",
                  "--untracked-files=no"}},
                temporary);
    if (git.exit_code(std::chrono::seconds(10)) == 0) output = read_file(temporary);
  } catch (const std::system_error&) {
    output.clear();
  }
  std::error_code ignored;
  fs::remove(temporary, ignored);

  std::string commit;
  bool is_dirty = false;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kCommitLine) && !line.ends_with(')'))
      commit = line.substr(kCommitLine.size(), kDigits);
    is_dirty = is_dirty || line.starts_with("1 ") || line.starts_with("2 ") || line.starts_with("u ");
  }
  return is_dirty && !commit.empty() ? commit + "-dirty" : commit;
}

}  // namespace

Json commits_of(const Plan& plan, const fs::path& temporary) {
  std::set<fs::path> trees;
  for (const Case* each : selected_cases(plan)) {
    add_work_tree(each->file, trees);
    if (!each->model.python) continue;
    for (const fs::path& file : files_read_by(*each)) {
      if (file.extension() == ".py") add_work_tree(file, trees);
    }
    add_python_path(each->model.python->env, trees);
    add_python_path(current_environment(), trees);
  }
  Json commits = Json::object();
  for (const fs::path& tree : trees) {
    const std::string commit = commit_of(tree, temporary);
    const std::string name = tree.filename().string();
    if (!commit.empty()) commits[commits.contains(name) ? tree.string() : name] = commit;
  }
  return commits;
}

}  // namespace lockstep
