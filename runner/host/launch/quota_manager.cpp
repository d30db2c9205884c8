#include "launch/quota_manager.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/error.h"
#include "core/format.h"
#include "plan/selected_cases.h"
#include "results/prune.h"
#include "store/activation_index.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Returns the size of the folder's files plus the usable free space on its disk.
int64_t usable_bytes(const fs::path& folder) {
  // Leaves space for logs, journals, reports and other users of the disk.
  constexpr double kUsableShare = 0.95;
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  // Some network file systems report no capacity.
  if (error || space.capacity == 0) return kNoLimit;
  auto bytes = static_cast<int64_t>(std::min(kUsableShare * static_cast<double>(space.available), 1e18));
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (!entry.is_symlink() && entry.is_regular_file()) bytes += static_cast<int64_t>(entry.file_size());
  }
  return bytes;
}

void require_space(int64_t need, int64_t available, std::string_view place, std::string_view advice) {
  if (need <= available) return;
  throw InputError(
      {}, fmt::format("the plan needs at least {}, and {} {}; {}", byte_size(static_cast<double>(need)),
                      place, byte_size(static_cast<double>(available)), advice));
}

DiskSpace disk_space_for(const Plan& plan, const RunPaths& paths, const StorageLimits& limits,
                         const Scratch& scratch) {
  DiskSpace available{.folder = usable_bytes(paths.activations())};
  available.is_max_bytes = limits.max_bytes && *limits.max_bytes <= available.folder;
  if (available.is_max_bytes) available.folder = *limits.max_bytes;
  if (!scratch.folder().empty()) available.scratch = usable_bytes(scratch.folder());

  const MinimumStorage need = minimum_storage(plan);
  const std::string_view place =
      available.is_max_bytes ? "--max-bytes is" : "the run folder's disk has room for";
  const std::string working = "a reference and its oracle are stored in full while their variants run, so ";
  require_space(need.kept, available.folder, place,
                "`store: all` keeps every tensor, and `store: auto` would not");
  if (available.scratch) {
    require_space(need.working, *available.scratch, "the disk of --scratch has room for",
                  working + "choose fewer `taps`");
  } else {
    require_space(need.working, available.folder, place, working + "use --scratch, or choose fewer `taps`");
  }
  return available;
}

bool has_finished(const RunOutcomes& outcomes, size_t run) {
  return outcomes.outcome(run) && outcomes.outcome(run)->end == Outcome::End::finished;
}

// False for an unreadable file. The run that needs the file will report the error.
bool is_pruned_file(const fs::path& file) {
  try {
    return is_thinned(file);
  } catch (const std::runtime_error&) {
    return false;
  }
}

// A damaged file must not stop the supervisor, or it would stop every --resume too.
bool can_be_indexed(const fs::path& file) {
  try {
    index_of(file);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

// Adds the taps that a variant has kept. The reference must keep them too, or they cannot be compared.
void add_kept_taps(const fs::path& variant, int64_t batch, std::set<TensorKey>& kept) {
  for (const auto& [key, entry] : index_of(variant).entries) {
    if (key.kind == TensorKey::Kind::input) continue;
    const int64_t samples = key.kind == TensorKey::Kind::rank_piece ? batch : 1;
    for (int64_t i = 0; i < samples; ++i) kept.insert({TensorKey::Kind::tap, key.name, key.sample + i});
  }
}

}  // namespace

QuotaManager::QuotaManager(const Plan& plan, const RunPaths& paths, const StorageLimits& limits)
    : plan_(plan),
      paths_(paths),
      scratch_(limits.scratch, paths),
      budget_(plan, disk_space_for(plan, paths, limits, scratch_)),
      uses_quotas_(budget_.may_run_out() || !limits.scratch.empty() ||
                   std::ranges::any_of(selected_cases(plan),
                                       [](const Case* each) {
                                         return each->store == Store::failures || each->store == Store::none;
                                       })),
      is_recorded_(plan.runs.size()) {
  open_runs_.reserve(budget_.groups().size());
  for (const Budget::Group& group : budget_.groups())
    open_runs_.push_back(group.references.size() + group.variants.size());
}

void QuotaManager::requeue_pruned(RunOutcomes& outcomes) const {
  std::set<size_t> needed;
  for (const size_t index : outcomes.pending()) {
    for (const size_t reference : plan_.runs[index].dependencies()) needed.insert(reference);
  }
  for (const size_t run : needed) {
    if (has_finished(outcomes, run) && is_pruned_file(file_of(run))) outcomes.set(run, std::nullopt);
  }
}

void QuotaManager::add_job(Job& job, const RunOutcomes& outcomes) {
  if (!uses_quotas_) {
    // An attempt that was killed before it wrote its job may have left a quota file.
    remove_quota_file(paths_, job.number);
    return;
  }
  const auto index_of_slot = [&](const Slot& slot) { return outcomes.index_of(slot.run).value_or(0); };
  if (budget_.may_run_out()) {
    // Sorts by group, so that no reference runs early and a run waits only for the runs before it.
    std::ranges::stable_sort(job.slots, {}, [&](const Slot& slot) {
      const size_t run = index_of_slot(slot);
      return std::tuple{budget_.group_of(run), plan_.runs[run].role == Role::variant, plan_.runs[run].role};
    });
    queue_.clear();
    for (const size_t run : outcomes.pending()) budget_.revoke(run);
  }
  create_quota_file(paths_, job.number, scratch_.token());
  for (const Slot& slot : job.slots) queue_.emplace_back(job.number, index_of_slot(slot));
}

std::string QuotaManager::poll(const RunOutcomes& outcomes) {
  if (!uses_quotas_) return "";
  try {
    record_ended_runs(outcomes);
    return grant_quotas(outcomes);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

std::string QuotaManager::close(const RunOutcomes& outcomes) {
  queue_.clear();
  std::string first_error = poll(outcomes);
  const auto is_in_scratch = [&](size_t run) { return is_link_to_scratch(file_of(run)); };
  for (const Budget::Group& group : budget_.groups()) {
    try {
      if (!scratch_.folder().empty() && std::ranges::any_of(group.references, is_in_scratch))
        finalize(group, outcomes);
    } catch (const std::runtime_error& error) {
      if (first_error.empty()) first_error = error.what();
    }
    // What could not be saved is computed again by --resume.
    for (const size_t run : group.references) {
      std::error_code ignored;
      if (is_in_scratch(run)) fs::remove(file_of(run), ignored);
    }
  }
  return first_error;
}

void QuotaManager::record_end(size_t run) {
  if (!budget_.may_run_out()) return;
  const fs::path file = file_of(run);
  std::error_code missing;
  const uintmax_t bytes = fs::file_size(file, missing);
  budget_.record_end(run, missing ? 0 : static_cast<int64_t>(bytes), is_link_to_scratch(file),
                     !missing && !is_pruned_file(file));
}

void QuotaManager::record_ended_runs(const RunOutcomes& outcomes) {
  for (size_t run = 0; run < plan_.runs.size(); ++run) {
    if (is_recorded_[run] || !outcomes.outcome(run)) continue;
    is_recorded_[run] = true;
    record_end(run);
    if (budget_.may_run_out() && plan_.runs[run].role == Role::reference && has_finished(outcomes, run) &&
        !budget_.is_measured(run) && can_be_indexed(file_of(run))) {
      budget_.record_size(run, measure_size(file_of(run)));
    }
    const size_t number = budget_.group_of(run);
    if (--open_runs_[number] > 0) continue;
    const Budget::Group& group = budget_.groups()[number];
    finalize(group, outcomes);
    for (const size_t reference : group.references) record_end(reference);
    budget_.finalize(number);
  }
}

void QuotaManager::finalize(const Budget::Group& group, const RunOutcomes& outcomes) {
  std::vector<fs::path> files;
  for (const size_t run : group.references) {
    const fs::path file = file_of(run);
    if (fs::exists(file) && !is_pruned_file(file)) files.push_back(file);
  }
  if (files.empty()) return;

  std::vector<size_t> finished;
  std::ranges::copy_if(group.variants, std::back_inserter(finished),
                       [&](size_t run) { return has_finished(outcomes, run); });
  const Store store = plan_.case_of(plan_.runs[group.references.front()]).store;
  const bool keeps_all =
      store == Store::all || (store == Store::automatic && !budget_.may_run_out() && finished.empty()) ||
      std::ranges::any_of(finished, [&](size_t run) { return !is_pruned_file(file_of(run)); });
  if (keeps_all) {
    std::ranges::for_each(files, move_from_scratch);
    return;
  }
  std::set<TensorKey> kept;
  for (const size_t run : finished) add_kept_taps(file_of(run), plan_.runs[run].cell.batch, kept);
  for (const fs::path& file : files) can_be_indexed(file) ? prune_file(file, kept) : move_from_scratch(file);
}

std::string QuotaManager::grant_quotas(const RunOutcomes& outcomes) {
  std::map<int, std::map<std::string, StorageQuota>> quotas;
  std::string error;
  for (; !queue_.empty(); queue_.pop_front()) {
    const auto [launch, run] = queue_.front();
    // The run was skipped because its reference failed.
    if (outcomes.outcome(run)) continue;
    Budget::Decision decision = budget_.request(run);
    error = std::move(decision.error);
    if (!decision.quota) break;
    if (budget_.uses_scratch(run)) decision.quota->scratch = scratch_.folder();
    quotas[launch][plan_.runs[run].id] = std::move(*decision.quota);
  }
  for (const auto& [launch, given] : quotas) append_quotas(paths_, launch, given);
  return error;
}

}  // namespace lockstep
