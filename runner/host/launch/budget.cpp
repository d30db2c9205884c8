#include "launch/budget.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/format.h"

namespace lockstep {
namespace {

// For each byte of a tap that a variant keeps, its reference keeps one and its oracle two.
constexpr int64_t kReferenceShare = 3;

}  // namespace

Budget::Budget(const Plan& plan, DiskSpace space)
    : plan_(plan),
      space_(space),
      sizes_(estimate_sizes(plan)),
      group_of_(plan.runs.size()),
      usage_(plan.runs.size()) {
  for (size_t index = 0; index < plan.runs.size(); ++index) {
    const Run& run = plan.runs[index];
    if (run.role == Role::reference) {
      group_of_[index] = groups_.size();
      groups_.push_back({{index}, {}});
    }
    if (!run.reference) continue;
    Group& group = groups_[group_of_[index] = group_of_[*run.reference]];
    if (run.role == Role::variant) group.variants.push_back(index);
    if (run.oracle && std::ranges::count(group.references, *run.oracle) == 0) {
      group.references.push_back(*run.oracle);
      group_of_[*run.oracle] = group_of_[index];
    }
    if (run.role == Role::jitter) group.references.push_back(index);
  }
  is_final_.resize(groups_.size());
  may_run_out_ = worst_case_overflows();
}

bool Budget::uses_scratch(size_t run) const {
  return space_.scratch && plan_.runs[run].role != Role::variant && store_of(run) != Store::all;
}

// Assumes that all files exist at once, at twice the estimate: unaligned taps are stored for each rank.
bool Budget::worst_case_overflows() const {
  int64_t folder = 0;
  int64_t scratch = 0;
  for (size_t run = 0; run < sizes_.size(); ++run) {
    if (sizes_[run].source == SizeEstimate::Source::unknown && space_.is_max_bytes) return true;
    if (uses_scratch(run)) scratch += sizes_[run].total();
    const bool metrics_only =
        store_of(run) == Store::none && (uses_scratch(run) || plan_.runs[run].role == Role::variant);
    folder += metrics_only ? sizes_[run].metrics : sizes_[run].total();
  }
  return 2 * folder > space_.folder || 2 * scratch > space_.scratch.value_or(kNoLimit);
}

void Budget::record_end(size_t run, int64_t bytes, bool is_in_scratch, bool keeps_all) {
  usage_[run] = {Usage::State::ended, bytes, is_in_scratch, keeps_all, usage_[run].allowed};
}

void Budget::record_size(size_t reference, const SizeEstimate& size) {
  const Run& measured = plan_.runs[reference];
  for (size_t index = 0; index < sizes_.size(); ++index) {
    const Run& run = plan_.runs[index];
    if (run.case_index != measured.case_index || run.cell.preset != measured.cell.preset) continue;
    // Some taps keep their type in every dtype, so scaling to another dtype gives only an estimate.
    const bool same_dtype = run.cell.dtype == measured.cell.dtype;
    if (!same_dtype && is_measured(index)) continue;
    sizes_[index] = size.scaled(measured.cell.dtype, stored_dtype(run));
    if (!same_dtype) sizes_[index].source = SizeEstimate::Source::estimate;
  }
}

// Reserves space for the final copy, full or pruned, of the group's reference and oracle in the run folder.
void Budget::add_open_group(const Group& group, Totals& totals) const {
  bool keeps_all = store_of(group.references.front()) == Store::all;
  int64_t windows = 0;
  for (const size_t run : group.variants) {
    const Usage& usage = usage_[run];
    keeps_all = keeps_all || usage.keeps_all;
    if (!usage.keeps_all && store_of(run) != Store::none)
      windows += std::min({usage.bytes, usage.allowed, sizes_[run].window});
  }
  for (const size_t run : group.references) {
    const Usage& usage = usage_[run];
    if (keeps_all) {
      if (usage.is_in_scratch) totals.free -= usage.bytes;
      continue;
    }
    const int64_t share = plan_.runs[run].role == Role::oracle ? kReferenceShare - 1 : 1;
    const int64_t copy = std::min(usage.bytes, sizes_[run].metrics + (share * windows));
    totals.free -= copy;
    // In the maximum case the file is kept in full, and needs no pruned copy.
    totals.max_pending += usage.is_in_scratch ? usage.bytes - copy : -copy;
    if (!usage.is_in_scratch) totals.releasable += usage.bytes;
  }
}

void Budget::add_pending_runs(const Group& group, Totals& totals) const {
  int64_t working = 0;
  for (const auto* runs : {&group.references, &group.variants}) {
    for (const size_t run : *runs) {
      // Most jitter runs store nothing, so no space is set aside for them.
      if (usage_[run].state != Usage::State::pending || plan_.runs[run].role == Role::jitter) continue;
      const SizeEstimate& size = sizes_[run];
      const Store store = store_of(run);
      totals.min_pending += store == Store::all ? size.total() : size.metrics;
      totals.max_pending += store == Store::all || store == Store::automatic ? size.total() : size.metrics;
      totals.any_unknown = totals.any_unknown || size.source == SizeEstimate::Source::unknown;
      if (runs == &group.references && store != Store::all && !uses_scratch(run)) working += size.total();
    }
  }
  totals.working = std::max(totals.working, working);
  if (store_of(group.references.front()) != Store::automatic)
    totals.temporary = std::max(totals.temporary, working);
}

Budget::Totals Budget::totals() const {
  Totals totals{.free = space_.folder, .free_scratch = space_.scratch.value_or(0)};
  for (const Usage& usage : usage_) {
    (usage.is_in_scratch ? totals.free_scratch : totals.free) -= usage.bytes;
    totals.any_granted = totals.any_granted || usage.state == Usage::State::granted;
  }
  for (size_t group = 0; group < groups_.size(); ++group) {
    if (!is_final_[group]) add_open_group(groups_[group], totals);
    add_pending_runs(groups_[group], totals);
  }
  return totals;
}

Budget::Decision Budget::request(size_t run) {
  using Keep = StorageQuota::Keep;
  const bool is_variant = plan_.runs[run].role == Role::variant;
  const Store store = store_of(run);
  if (!may_run_out_) {
    const Keep if_any = store == Store::failures && is_variant ? Keep::if_diverged : Keep::all;
    return grant(run, store == Store::none && is_variant ? Keep::none : if_any, 0, kNoLimit, false);
  }
  // A reference of unknown size runs alone, and may use all the space.
  const size_t reference = groups_[group_of_[run]].references.front();
  const Totals now = totals();
  if (!is_measured(reference) && now.any_granted) return {};
  return is_variant && store != Store::all ? request_variant(run, now) : request_full(run, now);
}

Budget::Decision Budget::request_full(size_t run, const Totals& now) {
  const SizeEstimate& size = sizes_[run];
  // During pruning, a copy with the digests exists briefly beside the full file.
  const int64_t copy = store_of(run) == Store::all ? 0 : size.metrics;
  const int64_t free = uses_scratch(run) ? now.free_scratch : now.free - copy;
  const int64_t need = is_measured(run) ? size.total() : size.metrics;
  if (plan_.runs[run].role == Role::jitter) {
    // It gets what the other runs can spare, and fails by itself if it needs more.
    const int64_t spare = std::max<int64_t>(uses_scratch(run) ? free : free - now.min_pending, 0);
    if (need > spare && now.any_granted) return {};
    return grant(run, StorageQuota::Keep::all, std::min(size.total(), spare), spare - size.metrics, true);
  }
  if (need > free || copy > now.free) return wait_or_fail(run, need, now);
  return grant(run, StorageQuota::Keep::all, std::min(size.total(), free), free - size.metrics, true);
}

Budget::Decision Budget::request_variant(size_t run, const Totals& now) {
  using Keep = StorageQuota::Keep;
  const SizeEstimate& size = sizes_[run];
  const Store store = store_of(run);
  if (size.metrics > now.free) return wait_or_fail(run, size.metrics, now);
  if (store == Store::none) return grant(run, Keep::none, size.metrics, 0, false);

  // Half of the space is reserved for cases of unknown size.
  const int64_t unknown = now.any_unknown ? space_.folder / 2 : 0;
  if (store == Store::automatic && !is_pruning_) {
    const int64_t surplus = now.free - now.max_pending - now.temporary - unknown;
    const int64_t bytes = size.tensors + std::min(surplus, size.tensors);
    if (surplus >= 0) return grant(run, Keep::all, bytes + size.metrics, bytes, false);
    if (now.any_granted) return {};
    is_pruning_ = true;
  }
  const int64_t spare =
      now.free - now.min_pending - std::max<int64_t>(now.working + unknown - now.releasable, 0);
  if (store == Store::failures) {
    if ((1 + kReferenceShare) * size.total() <= spare)
      return grant(run, Keep::if_diverged, size.total(), size.tensors, false);
    if (now.any_granted) return {};
  }
  const int64_t bytes = std::clamp<int64_t>(spare / (1 + kReferenceShare), 0, size.window);
  if (bytes < size.window && now.any_granted) return {};
  return grant(run, store == Store::failures ? Keep::around_divergence : Keep::output_and_around,
               bytes + size.metrics, bytes, false);
}

Budget::Decision Budget::grant(size_t run, StorageQuota::Keep keep, int64_t reserved, int64_t limit,
                               bool is_strict) {
  const Store store = store_of(run);
  const bool keeps_all = keep == StorageQuota::Keep::all || keep == StorageQuota::Keep::if_diverged;
  usage_[run] = {Usage::State::granted, reserved, uses_scratch(run), keeps_all, limit};
  const bool is_temporary =
      store != Store::all && (store != Store::automatic || may_run_out_ || space_.scratch);
  return {StorageQuota{keep, limit, is_strict, is_temporary}};
}

Budget::Decision Budget::wait_or_fail(size_t run, int64_t need, const Totals& now) const {
  if (now.any_granted) return {};
  const bool is_scratch = uses_scratch(run) && need > now.free_scratch;
  const char* folder = space_.is_max_bytes ? "--max-bytes" : "the run folder's disk";
  const int64_t left = is_scratch ? now.free_scratch : now.free;
  const int64_t copy =
      uses_scratch(run) || plan_.runs[run].role == Role::variant || store_of(run) == Store::all
          ? 0
          : sizes_[run].metrics;
  return {std::nullopt,
          fmt::format("{} needs {}, and {} has {} left; provide more space, or choose fewer `taps`",
                      plan_.runs[run].id, byte_size(static_cast<double>(need + copy)),
                      is_scratch ? "the disk of --scratch" : folder,
                      byte_size(static_cast<double>(std::max<int64_t>(left, 0))))};
}

}  // namespace lockstep
