#pragma once

// The storage budget decides how many bytes each run may store, so that the run folder never exceeds
// --max-bytes or fills the disk.
//
// Constraints:
// - A variant is compared with the files of its reference and oracle, so those must stay complete until
//   their last variant ends. Only then can they be pruned, and pruning needs space for a second copy.
// - Several runs write at once, so space is reserved before a run starts and corrected when it ends.
// - The size of a Python model is unknown until its first reference ends. That reference runs alone.
// - Verdicts must not depend on free space. Metrics are always stored; only tensors are dropped.
//
// When space is short, a run first waits for others to end. Then `store: auto` switches, for good, to keeping
// only the output and the taps around a divergence. It is an error only if a reference, an oracle, a
// `store: all` run or the metrics cannot fit.
//
// Rejected designs: deleting files once the disk is full is too late, because the failed write has already
// lost a run. An equal share for each run would starve the references. Ranks cannot decide for themselves,
// because none of them knows what the others are about to write.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launch/size_estimate.h"
#include "results/storage_quota.h"

namespace lockstep {

// The bytes available for activation files.
struct DiskSpace {
  int64_t folder = kNoLimit;
  // Absent without --scratch.
  std::optional<int64_t> scratch;
  // True if `folder` comes from --max-bytes, and false if it is the free space on the disk.
  bool is_max_bytes = false;
};

// Does only the arithmetic, and reads no file and no clock. QuotaManager applies its decisions. A `run`
// argument is an index into Plan::runs.
class Budget {
 public:
  // A reference, followed by its oracle if it has one, and their variants.
  struct Group {
    std::vector<size_t> references;
    std::vector<size_t> variants;
  };
  // A quota, or an error if the run can never fit. With neither, ask again after another run has ended.
  struct Decision {
    std::optional<StorageQuota> quota;
    std::string error;
  };

  // `plan` must outlive the budget.
  Budget(const Plan& plan, DiskSpace space);

  const std::vector<Group>& groups() const { return groups_; }
  size_t group_of(size_t run) const { return group_of_[run]; }
  // True if space may run out. Quotas must then be requested group by group, with the reference first.
  bool may_run_out() const { return may_run_out_; }
  // True once `store: auto` has stopped keeping all tensors.
  bool is_pruning() const { return is_pruning_; }
  bool uses_scratch(size_t run) const;
  bool is_measured(size_t run) const { return sizes_[run].source == SizeEstimate::Source::measured; }

  Decision request(size_t run);
  // Replaces the reservation of a run that has ended with the real size of its file.
  void record_end(size_t run, int64_t bytes, bool is_in_scratch, bool keeps_all);
  // Takes back the quota of a run that was interrupted.
  void revoke(size_t run) { usage_[run] = {}; }
  // Updates the estimates of all runs with the same case and preset as `reference`.
  void record_size(size_t reference, const SizeEstimate& size);
  // Records that the group's reference and oracle have their final size and location.
  void finalize(size_t group) { is_final_[group] = true; }

 private:
  struct Usage {
    enum class State : uint8_t { pending, granted, ended };
    State state = State::pending;
    // Reserved while the run is `granted`, and measured once it has `ended`.
    int64_t bytes = 0;
    bool is_in_scratch = false;
    // True for a variant that keeps, or may keep, all its tensors.
    bool keeps_all = false;
    // The quota's limit for tensors. It is unknown for a run that ended before --resume.
    int64_t allowed = kNoLimit;
  };
  // The free space now, and the space that the pending runs will need.
  struct Totals {
    int64_t free = 0;
    int64_t free_scratch = 0;
    // Bytes that pruning references and oracles will free.
    int64_t releasable = 0;
    // Minimum and maximum bytes that the pending runs will store.
    int64_t min_pending = 0;
    int64_t max_pending = 0;
    // The largest pending reference plus oracle that must be written to the run folder.
    int64_t working = 0;
    // The same, among the cases whose tensors `max_pending` does not count.
    int64_t temporary = 0;
    bool any_unknown = false;
    bool any_granted = false;
  };

  Store store_of(size_t run) const { return plan_.case_of(plan_.runs[run]).store; }
  bool worst_case_overflows() const;
  Totals totals() const;
  void add_open_group(const Group& group, Totals& totals) const;
  void add_pending_runs(const Group& group, Totals& totals) const;
  Decision request_full(size_t run, const Totals& now);
  Decision request_variant(size_t run, const Totals& now);
  Decision grant(size_t run, StorageQuota::Keep keep, int64_t reserved, int64_t limit, bool is_strict);
  Decision wait_or_fail(size_t run, int64_t need, const Totals& now) const;

  const Plan& plan_;
  DiskSpace space_;
  std::vector<SizeEstimate> sizes_;
  std::vector<Group> groups_;
  std::vector<size_t> group_of_;
  std::vector<Usage> usage_;
  std::vector<bool> is_final_;
  bool may_run_out_ = false;
  bool is_pruning_ = false;
};

}  // namespace lockstep
