#include "launch/budget.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/format.h"

namespace lockstep {
namespace {

// A tap that a variant keeps is kept by its reference too, and by its oracle at twice the width.
constexpr int64_t kYardstickShare = 3;

}  // namespace

Budget::Budget(const Plan& plan, Room room)
    : plan_(plan),
      room_(room),
      sizes_(estimate_footprints(plan)),
      group_of_(plan.runs.size()),
      accounts_(plan.runs.size()) {
  for (size_t index = 0; index < plan.runs.size(); ++index) {
    const Run& run = plan.runs[index];
    if (run.role == Role::reference) {
      group_of_[index] = groups_.size();
      groups_.push_back({{index}, {}});
    }
    if (!run.reference) continue;
    Group& group = groups_[group_of_[index] = group_of_[*run.reference]];
    group.variants.push_back(index);
    if (!run.oracle || group.yardsticks.size() > 1) continue;
    group.yardsticks.push_back(*run.oracle);
    group_of_[*run.oracle] = group_of_[index];
  }
  is_released_.resize(groups_.size());
  is_tight_ = could_run_out();
}

bool Budget::uses_scratch(size_t run) const {
  return room_.scratch && plan_.runs[run].role != Role::variant && store_of(run) != Store::all;
}

// With everything on disk at once, and twice as large as reckoned: unaligned taps are kept for each rank.
bool Budget::could_run_out() const {
  int64_t folder = 0;
  int64_t scratch = 0;
  for (size_t run = 0; run < sizes_.size(); ++run) {
    if (sizes_[run].source == SizeEstimate::Source::unknown && room_.is_max_bytes) return true;
    if (uses_scratch(run)) scratch += sizes_[run].whole();
    const bool stays_away = store_of(run) == Store::none && (uses_scratch(run) || plan_.runs[run].reference);
    folder += stays_away ? sizes_[run].figures : sizes_[run].whole();
  }
  return 2 * folder > room_.folder || 2 * scratch > room_.scratch.value_or(kNoLimit);
}

void Budget::settle(size_t run, int64_t bytes, bool is_in_scratch, bool is_whole) {
  accounts_[run] = {Account::State::ended, bytes, is_in_scratch, is_whole, accounts_[run].allowed};
}

void Budget::learn(size_t reference, const SizeEstimate& footprint) {
  const Run& measured = plan_.runs[reference];
  for (size_t index = 0; index < sizes_.size(); ++index) {
    const Run& run = plan_.runs[index];
    if (run.case_index != measured.case_index || run.cell.preset != measured.cell.preset) continue;
    // Some taps have one type in every dtype, so only the same dtype is sure.
    const bool is_alike = run.cell.dtype == measured.cell.dtype;
    if (!is_alike && is_measured(index)) continue;
    sizes_[index] = footprint.scaled(measured.cell.dtype, stored_dtype(run));
    if (!is_alike) sizes_[index].source = SizeEstimate::Source::estimate;
  }
}

// Its reference and oracle will be copied into the run folder, whole or in part, before they go.
void Budget::add_live_group(const Group& group, Balance& balance) const {
  bool stays_whole = store_of(group.yardsticks.front()) == Store::all;
  int64_t windows = 0;
  for (const size_t run : group.variants) {
    const Account& account = accounts_[run];
    stays_whole = stays_whole || account.is_whole;
    if (!account.is_whole && store_of(run) != Store::none)
      windows += std::min({account.bytes, account.allowed, sizes_[run].window});
  }
  for (const size_t run : group.yardsticks) {
    const Account& account = accounts_[run];
    if (stays_whole) {
      if (account.is_in_scratch) balance.free -= account.bytes;
      continue;
    }
    const int64_t share = plan_.runs[run].role == Role::oracle ? kYardstickShare - 1 : 1;
    const int64_t copy = std::min(account.bytes, sizes_[run].figures + (share * windows));
    balance.free -= copy;
    // Were it to stay whole after all, there would be no second copy.
    balance.most += account.is_in_scratch ? account.bytes - copy : -copy;
    if (!account.is_in_scratch) balance.releasable += account.bytes;
  }
}

void Budget::add_waiting_runs(const Group& group, Balance& balance) const {
  int64_t working = 0;
  for (const auto* runs : {&group.yardsticks, &group.variants}) {
    for (const size_t run : *runs) {
      if (accounts_[run].state != Account::State::waiting) continue;
      const SizeEstimate& size = sizes_[run];
      const Store store = store_of(run);
      balance.least += store == Store::all ? size.whole() : size.figures;
      balance.most += store == Store::all || store == Store::automatic ? size.whole() : size.figures;
      balance.any_unknown = balance.any_unknown || size.source == SizeEstimate::Source::unknown;
      if (runs == &group.yardsticks && store != Store::all && !uses_scratch(run)) working += size.whole();
    }
  }
  balance.working = std::max(balance.working, working);
  if (store_of(group.yardsticks.front()) != Store::automatic)
    balance.passing = std::max(balance.passing, working);
}

Budget::Balance Budget::balance() const {
  Balance balance{.free = room_.folder, .free_scratch = room_.scratch.value_or(0)};
  for (const Account& account : accounts_) {
    (account.is_in_scratch ? balance.free_scratch : balance.free) -= account.bytes;
    balance.any_permitted = balance.any_permitted || account.state == Account::State::permitted;
  }
  for (size_t group = 0; group < groups_.size(); ++group) {
    if (!is_released_[group]) add_live_group(groups_[group], balance);
    add_waiting_runs(groups_[group], balance);
  }
  return balance;
}

Budget::Answer Budget::ask(size_t run) {
  using Keep = StorageQuota::Keep;
  const bool is_variant = plan_.runs[run].role == Role::variant;
  const Store store = store_of(run);
  if (!is_tight_) {
    const Keep if_any = store == Store::failures && is_variant ? Keep::if_diverged : Keep::all;
    return grant(run, store == Store::none && is_variant ? Keep::none : if_any, 0, kNoLimit, false);
  }
  // A reference of unknown size has all the room to itself.
  const size_t reference = groups_[group_of_[run]].yardsticks.front();
  const Balance now = balance();
  if (!is_measured(reference) && now.any_permitted) return {};
  return is_variant && store != Store::all ? ask_for_variant(run, now) : ask_for_whole(run, now);
}

Budget::Answer Budget::ask_for_whole(size_t run, const Balance& now) {
  const SizeEstimate& size = sizes_[run];
  // The digests of one that is cut down lie in the run folder beside it for a moment.
  const int64_t copy = store_of(run) == Store::all ? 0 : size.figures;
  const int64_t free = uses_scratch(run) ? now.free_scratch : now.free - copy;
  const int64_t need = is_measured(run) ? size.whole() : size.figures;
  if (need > free || copy > now.free) return wait_or_refuse(run, need, now);
  return grant(run, StorageQuota::Keep::all, std::min(size.whole(), free), free - size.figures, true);
}

Budget::Answer Budget::ask_for_variant(size_t run, const Balance& now) {
  using Keep = StorageQuota::Keep;
  const SizeEstimate& size = sizes_[run];
  const Store store = store_of(run);
  if (size.figures > now.free) return wait_or_refuse(run, size.figures, now);
  if (store == Store::none) return grant(run, Keep::none, size.figures, 0, false);

  // Cases of unknown size are left half of the room.
  const int64_t unknown = now.any_unknown ? room_.folder / 2 : 0;
  if (store == Store::automatic && !is_lean_) {
    const int64_t surplus = now.free - now.most - now.passing - unknown;
    const int64_t bytes = size.tensors + std::min(surplus, size.tensors);
    if (surplus >= 0) return grant(run, Keep::all, bytes + size.figures, bytes, false);
    if (now.any_permitted) return {};
    is_lean_ = true;
  }
  const int64_t spare = now.free - now.least - std::max<int64_t>(now.working + unknown - now.releasable, 0);
  if (store == Store::failures) {
    if ((1 + kYardstickShare) * size.whole() <= spare)
      return grant(run, Keep::if_diverged, size.whole(), size.tensors, false);
    if (now.any_permitted) return {};
  }
  const int64_t bytes = std::clamp<int64_t>(spare / (1 + kYardstickShare), 0, size.window);
  if (bytes < size.window && now.any_permitted) return {};
  return grant(run, store == Store::failures ? Keep::around_divergence : Keep::output_and_around,
               bytes + size.figures, bytes, false);
}

Budget::Answer Budget::grant(size_t run, StorageQuota::Keep keep, int64_t reserved, int64_t most,
                             bool is_strict) {
  const Store store = store_of(run);
  const bool is_whole = keep == StorageQuota::Keep::all || keep == StorageQuota::Keep::if_diverged;
  accounts_[run] = {Account::State::permitted, reserved, uses_scratch(run), is_whole, most};
  const bool is_temporary = store != Store::all && (store != Store::automatic || is_tight_ || room_.scratch);
  return {StorageQuota{keep, most, is_strict, is_temporary}};
}

Budget::Answer Budget::wait_or_refuse(size_t run, int64_t need, const Balance& now) const {
  if (now.any_permitted) return {};
  const bool is_scratch = uses_scratch(run) && need > now.free_scratch;
  const char* folder = room_.is_max_bytes ? "--max-bytes" : "the run folder's disk";
  const int64_t left = is_scratch ? now.free_scratch : now.free;
  const int64_t beside =
      uses_scratch(run) || plan_.runs[run].reference || store_of(run) == Store::all ? 0 : sizes_[run].figures;
  return {std::nullopt, fmt::format("{} needs {}, and {} has {} left; give it more, or choose fewer `taps`",
                                    plan_.runs[run].id, byte_size(static_cast<double>(need + beside)),
                                    is_scratch ? "the disk of --scratch" : folder,
                                    byte_size(static_cast<double>(std::max<int64_t>(left, 0))))};
}

}  // namespace lockstep
