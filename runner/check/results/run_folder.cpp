#include "results/run_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <system_error>
#include <thread>

#include "core/error.h"
#include "core/suggestions.h"
#include "plan/selected_cases.h"
#include "results/imports.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// A file system without locks (some Lustre mounts) gives another error, and is used unlocked.
bool try_lock(const FileDescriptor& file) {
  return flock(file.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

bool wait_for_lock(const FileDescriptor& file, std::chrono::seconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!try_lock(file)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(20ms);
  }
  return true;
}

fs::path outermost_missing(const fs::path& folder) {
  fs::path missing;
  std::error_code ignored;
  for (fs::path each = folder; each.has_relative_path() && !fs::exists(fs::symlink_status(each, ignored));
       each = each.parent_path()) {
    missing = each;
  }
  return missing;
}

// Without fingerprints, these paths are the user's own files, as with `--out .` next to a folder of cases.
void reject_foreign_files(const RunPaths& paths) {
  if (fs::exists(paths.fingerprints())) return;
  for (const fs::path& taken : {paths.record(), paths.cases(), paths.activations()}) {
    if (!fs::exists(taken)) continue;
    throw InputError({}, fmt::format("{} already exists and is not part of a run that can be resumed; "
                                     "choose another --out",
                                     taken.string()));
  }
}

}  // namespace

RunFolder::RunFolder(const fs::path& root, const Plan& plan, const Fingerprints& fingerprints, bool resume)
    : paths_{root}, created_(outermost_missing(root)) {
  try {
    claim(plan, fingerprints, resume);
  } catch (const std::system_error& error) {
    discard();
    throw InputError({}, error.what());
  }
}

void RunFolder::claim(const Plan& plan, const Fingerprints& fingerprints, bool resume) {
  const std::string name = paths_.root.string();
  make_folder(paths_.root);
  reject_foreign_files(paths_);
  make_folder(paths_.journal());
  supervisor_lock_ = open_file(paths_.supervisor_lock(), O_RDWR | O_CREAT);
  if (!try_lock(supervisor_lock_)) throw InputError({}, name + " is in use by another lockstep run");

  is_new_ = !fs::exists(paths_.fingerprints());
  if (is_new_) {
    make_folder(paths_.imports());
    record_python_environment(paths_, plan);
    write_fingerprints(paths_.fingerprints(), fingerprints);
  } else if (!resume) {
    throw InputError({}, name + " already holds a run; add --resume to finish it, or choose another --out");
  } else {
    std::vector<std::string> changed = differences(read_fingerprints(paths_.fingerprints()), fingerprints);
    if (changed.empty()) changed = changed_imports(paths_, plan);
    if (!changed.empty()) {
      throw InputError({}, fmt::format("cannot resume {}, because this has changed since it began: {}", name,
                                       first_few(changed)));
    }
  }

  launch_lock_ = open_file(paths_.launch_lock(), O_RDWR | O_CREAT);
  if (!wait_for_lock(launch_lock_, 60s)) {
    throw InputError({}, name + " is still in use by the ranks of an earlier lockstep run");
  }
  for (const fs::path& folder : {paths_.cases(), paths_.logs(), paths_.activations(), paths_.imports()})
    make_folder(folder);
  for (const Case* test_case : selected_cases(plan)) {
    replace_file(paths_.resolved_case(test_case->name), test_case->resolved);
  }
  std::vector<fs::path> partial;
  for (const auto& entry : fs::recursive_directory_iterator(paths_.activations())) {
    if (entry.is_regular_file() && entry.path().extension() == ".partial") partial.push_back(entry.path());
  }
  for (const fs::path& file : partial) fs::remove(file);
}

void RunFolder::remove_partial_file(const Run& run) const {
  std::error_code ignored;
  fs::remove(paths_.root / (run.file + ".partial"), ignored);
}

void RunFolder::discard() const {
  std::error_code ignored;
  if (is_new_) {
    for (const fs::path& ours : {paths_.cases(), paths_.activations(), paths_.journal()}) {
      fs::remove_all(ours, ignored);
    }
    // The batch system may write its own logs to this folder.
    for (int rank = 0; fs::remove(paths_.rank_log(rank), ignored);) ++rank;
    fs::remove(paths_.launcher_log(), ignored);
    fs::remove(paths_.logs(), ignored);
  }
  if (created_.empty()) return;
  // These are removed only if they are empty, because another shard may be using them.
  fs::remove(paths_.journal(), ignored);
  for (fs::path each = paths_.root; each.has_relative_path(); each = each.parent_path()) {
    fs::remove(each, ignored);
    if (each == created_) break;
  }
}

fs::path dated_folder(const fs::path& parent) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 32> buffer{};
  const std::string date(buffer.data(), std::strftime(buffer.data(), buffer.size(), "%Y%m%d-%H%M%S", &local));
  return parent / fmt::format("{}-{}", date, getpid());
}

}  // namespace lockstep
