#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launch/size_estimate.h"
#include "results/storage_quota.h"

namespace lockstep {

// The bytes that a run may fill.
struct Room {
  int64_t folder = kNoLimit;
  // Absent without --scratch.
  std::optional<int64_t> scratch;
  // Whether `folder` is --max-bytes, and not what the disk has free.
  bool is_max_bytes = false;
};

// Decides, run by run, what each may store. It reads no file and no clock.
class Budget {
 public:
  // A reference, its oracle if it has one, and their variants. Indices into Plan::runs.
  struct Group {
    std::vector<size_t> yardsticks;
    std::vector<size_t> variants;
  };
  // A permit; or why there can never be one; or neither, to be asked again when another run has ended.
  struct Answer {
    std::optional<StorageQuota> permit;
    std::string refusal;
  };

  // The plan must outlive it.
  Budget(const Plan& plan, Room room);

  const std::vector<Group>& groups() const { return groups_; }
  size_t group_of(size_t run) const { return group_of_[run]; }
  // Whether the room may run out. Runs must then be asked for group by group, each reference first.
  bool is_tight() const { return is_tight_; }
  // Whether `store: auto` has stopped keeping everything.
  bool is_lean() const { return is_lean_; }
  bool uses_scratch(size_t run) const;
  bool is_measured(size_t run) const { return sizes_[run].source == SizeEstimate::Source::measured; }

  Answer ask(size_t run);
  // The run has ended, and its file, if it has one, takes `bytes`.
  void settle(size_t run, int64_t bytes, bool is_in_scratch, bool is_whole);
  // A run that has not ended starts over, without its permit.
  void withdraw(size_t run) { accounts_[run] = {}; }
  // Gives the size of a reference, which tells that of all runs of its case and preset.
  void learn(size_t reference, const SizeEstimate& footprint);
  // The group's reference and oracle are as they will stay.
  void release(size_t group) { is_released_[group] = true; }

 private:
  struct Account {
    enum class State : uint8_t { waiting, permitted, ended };
    State state = State::waiting;
    int64_t bytes = 0;
    bool is_in_scratch = false;
    // Of a variant: whether it keeps, or may keep, all its tensors.
    bool is_whole = false;
    // What its permit allowed for tensors. That of an earlier attempt is not known.
    int64_t allowed = kNoLimit;
  };
  // What is taken, and what the runs that wait will want.
  struct Balance {
    int64_t free = 0;
    int64_t free_scratch = 0;
    // What comes free when references and oracles are cut down.
    int64_t releasable = 0;
    // Their least, and all that they would keep with room to spare.
    int64_t least = 0;
    int64_t most = 0;
    // The largest reference and oracle to come that must lie in the run folder.
    int64_t working = 0;
    // The same, of those that `most` leaves out.
    int64_t passing = 0;
    bool any_unknown = false;
    bool any_permitted = false;
  };

  Store store_of(size_t run) const { return plan_.case_of(plan_.runs[run]).store; }
  bool could_run_out() const;
  Balance balance() const;
  void add_live_group(const Group& group, Balance& balance) const;
  void add_waiting_runs(const Group& group, Balance& balance) const;
  Answer ask_for_whole(size_t run, const Balance& now);
  Answer ask_for_variant(size_t run, const Balance& now);
  Answer grant(size_t run, StorageQuota::Keep keep, int64_t reserved, int64_t most, bool is_strict);
  Answer wait_or_refuse(size_t run, int64_t need, const Balance& now) const;

  const Plan& plan_;
  Room room_;
  std::vector<SizeEstimate> sizes_;
  std::vector<Group> groups_;
  std::vector<size_t> group_of_;
  std::vector<Account> accounts_;
  std::vector<bool> is_released_;
  bool is_tight_ = false;
  bool is_lean_ = false;
};

}  // namespace lockstep
