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

// What a folder's own files take, and what its disk could add to that.
int64_t room_in(const fs::path& folder) {
  // For logs, journals and reports, and for whoever else uses the disk.
  constexpr double kUsableShare = 0.95;
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  // Some network file systems do not tell.
  if (error || space.capacity == 0) return kNoLimit;
  auto bytes = static_cast<int64_t>(std::min(kUsableShare * static_cast<double>(space.available), 1e18));
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (!entry.is_symlink() && entry.is_regular_file()) bytes += static_cast<int64_t>(entry.file_size());
  }
  return bytes;
}

void refuse_if_over(int64_t need, int64_t room, std::string_view place, std::string_view advice) {
  if (need <= room) return;
  throw InputError(
      {}, fmt::format("the plan needs at least {}, and {} {}; {}", byte_size(static_cast<double>(need)),
                      place, byte_size(static_cast<double>(room)), advice));
}

Room room_for(const Plan& plan, const RunPaths& paths, const StorageLimits& limits, const Scratch& scratch) {
  Room room{.folder = room_in(paths.activations())};
  room.is_max_bytes = limits.max_bytes && *limits.max_bytes <= room.folder;
  if (room.is_max_bytes) room.folder = *limits.max_bytes;
  if (!scratch.folder().empty()) room.scratch = room_in(scratch.folder());

  const Need need = least_need(plan);
  const std::string_view place = room.is_max_bytes ? "--max-bytes is" : "the run folder's disk has room for";
  const std::string working = "a reference and its oracle must be whole while their variants run, so ";
  refuse_if_over(need.kept, room.folder, place,
                 "`store: all` keeps every tensor, and `store: auto` would not");
  if (room.scratch) {
    refuse_if_over(need.working, *room.scratch, "the disk of --scratch has room for",
                   working + "choose fewer `taps`");
  } else {
    refuse_if_over(need.working, room.folder, place, working + "give them --scratch, or choose fewer `taps`");
  }
  return room;
}

bool has_finished(const RunOutcomes& ledger, size_t run) {
  return ledger.outcome(run) && ledger.outcome(run)->end == Outcome::End::finished;
}

// A file that cannot be read is left to whoever needs it to report.
bool is_known_to_be_thinned(const fs::path& file) {
  try {
    return is_thinned(file);
  } catch (const std::runtime_error&) {
    return false;
  }
}

// One that is damaged must not stop the sweep, and with it every --resume.
bool can_be_indexed(const fs::path& file) {
  try {
    index_of(file);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

// The taps that the reference must keep, for what a variant has kept to be of use.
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
      budget_(plan, room_for(plan, paths, limits, scratch_)),
      gives_permits_(budget_.is_tight() || !limits.scratch.empty() ||
                     std::ranges::any_of(selected_cases(plan),
                                         [](const Case* each) {
                                           return each->store == Store::failures ||
                                                  each->store == Store::none;
                                         })),
      is_settled_(plan.runs.size()) {
  open_runs_.reserve(budget_.groups().size());
  for (const Budget::Group& group : budget_.groups())
    open_runs_.push_back(group.yardsticks.size() + group.variants.size());
}

void QuotaManager::reopen(RunOutcomes& ledger) const {
  std::set<size_t> needed;
  for (const size_t index : ledger.pending()) {
    for (const auto& yardstick : {plan_.runs[index].reference, plan_.runs[index].oracle}) {
      if (yardstick) needed.insert(*yardstick);
    }
  }
  for (const size_t run : needed) {
    if (has_finished(ledger, run) && is_known_to_be_thinned(file_of(run))) ledger.set(run, std::nullopt);
  }
}

void QuotaManager::admit(Job& job, const RunOutcomes& ledger) {
  if (!gives_permits_) {
    // An attempt that was killed before it wrote its job may have left some.
    remove_permits(paths_, job.number);
    return;
  }
  const auto index_of_slot = [&](const Slot& slot) { return ledger.index_of(slot.run).value_or(0); };
  if (budget_.is_tight()) {
    // No reference is made ahead of time, so a run waits only for those before it.
    std::ranges::stable_sort(job.slots, {}, [&](const Slot& slot) {
      const size_t run = index_of_slot(slot);
      return std::pair{budget_.group_of(run), plan_.runs[run].role};
    });
    queue_.clear();
    for (const size_t run : ledger.pending()) budget_.withdraw(run);
  }
  begin_permits(paths_, job.number, scratch_.token());
  for (const Slot& slot : job.slots) queue_.emplace_back(job.number, index_of_slot(slot));
}

std::string QuotaManager::tend(const RunOutcomes& ledger) {
  if (!gives_permits_) return "";
  try {
    take_stock(ledger);
    return hand_out(ledger);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

std::string QuotaManager::close(const RunOutcomes& ledger) {
  queue_.clear();
  std::string trouble = tend(ledger);
  for (const Budget::Group& group : budget_.groups()) {
    try {
      if (is_in_scratch(group)) release(group, ledger);
    } catch (const std::runtime_error& error) {
      if (trouble.empty()) trouble = error.what();
    }
    // What could not be saved is computed again by --resume.
    for (const size_t run : group.yardsticks) {
      std::error_code ignored;
      if (is_link_to_scratch(file_of(run))) fs::remove(file_of(run), ignored);
    }
  }
  return trouble;
}

bool QuotaManager::is_in_scratch(const Budget::Group& group) const {
  return !scratch_.folder().empty() &&
         std::ranges::any_of(group.yardsticks, [&](size_t run) { return is_link_to_scratch(file_of(run)); });
}

void QuotaManager::settle(size_t run) {
  if (!budget_.is_tight()) return;
  const fs::path file = file_of(run);
  std::error_code missing;
  const uintmax_t bytes = fs::file_size(file, missing);
  budget_.settle(run, missing ? 0 : static_cast<int64_t>(bytes), is_link_to_scratch(file),
                 !missing && !is_known_to_be_thinned(file));
}

void QuotaManager::take_stock(const RunOutcomes& ledger) {
  for (size_t run = 0; run < plan_.runs.size(); ++run) {
    if (is_settled_[run] || !ledger.outcome(run)) continue;
    is_settled_[run] = true;
    settle(run);
    if (budget_.is_tight() && plan_.runs[run].role == Role::reference && has_finished(ledger, run) &&
        !budget_.is_measured(run) && can_be_indexed(file_of(run))) {
      budget_.learn(run, measure_footprint(file_of(run)));
    }
    const size_t number = budget_.group_of(run);
    if (--open_runs_[number] > 0) continue;
    const Budget::Group& group = budget_.groups()[number];
    release(group, ledger);
    for (const size_t yardstick : group.yardsticks) settle(yardstick);
    budget_.release(number);
  }
}

void QuotaManager::release(const Budget::Group& group, const RunOutcomes& ledger) {
  std::vector<fs::path> files;
  for (const size_t run : group.yardsticks) {
    const fs::path file = file_of(run);
    if (fs::exists(file) && !is_known_to_be_thinned(file)) files.push_back(file);
  }
  if (files.empty()) return;

  std::vector<size_t> finished;
  std::ranges::copy_if(group.variants, std::back_inserter(finished),
                       [&](size_t run) { return has_finished(ledger, run); });
  const Store store = plan_.case_of(plan_.runs[group.yardsticks.front()]).store;
  const bool stays_whole =
      store == Store::all || (store == Store::automatic && !budget_.is_tight() && finished.empty()) ||
      std::ranges::any_of(finished, [&](size_t run) { return !is_known_to_be_thinned(file_of(run)); });
  if (stays_whole) {
    std::ranges::for_each(files, bring_home);
    return;
  }
  std::set<TensorKey> kept;
  for (const size_t run : finished) add_kept_taps(file_of(run), plan_.runs[run].cell.batch, kept);
  for (const fs::path& file : files) can_be_indexed(file) ? thin_out(file, kept) : bring_home(file);
}

std::string QuotaManager::hand_out(const RunOutcomes& ledger) {
  std::map<int, std::map<std::string, StorageQuota>> permits;
  std::string refusal;
  for (; !queue_.empty(); queue_.pop_front()) {
    const auto [launch, run] = queue_.front();
    // It was passed over, as its reference failed.
    if (ledger.outcome(run)) continue;
    Budget::Answer answer = budget_.ask(run);
    refusal = std::move(answer.refusal);
    if (!answer.permit) break;
    if (budget_.uses_scratch(run)) answer.permit->scratch = scratch_.folder();
    permits[launch][plan_.runs[run].id] = std::move(*answer.permit);
  }
  for (const auto& [launch, given] : permits) add_permits(paths_, launch, given);
  return refusal;
}

}  // namespace lockstep
