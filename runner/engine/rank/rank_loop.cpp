#include "rank/rank_loop.h"

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <tuple>
#include <utility>

#include "cases/load.h"
#include "comm/waiting.h"
#include "core/progress_marker.h"
#include "inputs/subject.h"
#include "os/file_io.h"
#include "os/process.h"
#include "pyworker/hang_log.h"
#include "rank/executor.h"
#include "rank/exit_monitor.h"
#include "rank/failed_workers.h"
#include "rank/watchdog.h"
#include "results/journal.h"
#include "results/rank_protocol.h"
#include "results/run_outcomes.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

Plan plan_of(const RunPaths& paths, const Job& job) {
  std::vector<Case> cases;
  cases.reserve(job.cases.size());
  for (const std::string& name : job.cases) cases.push_back(load_case(paths.resolved_case(name)));
  return with_jitter_runs(make_plan(std::move(cases)));
}

void log_line(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

double seconds_since(Clock::time_point then) {
  return std::chrono::duration<double>(Clock::now() - then).count();
}

int64_t peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024 / 1'000'000;
}

bool may_share_weights(const Run& a, const Run& b) {
  const auto key = [](const Run& run) {
    return std::tuple(run.case_index, run.cell.preset, run.cell.seed, run.cell.dtype,
                      run.cell.layout.degree("tp"), run.role == Role::oracle);
  };
  return key(a) == key(b);
}

class RankLoop {
 public:
  RankLoop(World& world, const RunPaths& paths, const Job& job)
      : world_(world),
        job_(job),
        journal_(paths.rank_journal(job.number, world.rank())),
        log_(paths.rank_log(job.first_rank + world.rank())),
        journals_(journals_of(paths, job)),
        plan_(plan_of(paths, job)),
        outcomes_(plan_),
        executor_(world, plan_, job, paths.root),
        quotas_(paths, job.number, host_name()),
        watchdog_(journal_, world.rank()) {}

  void run_slots() {
    append_event(journal_, event::Joined{world_.rank(), host_name(), getpid(), executor_.environment()});
    in_job_.resize(plan_.runs.size());
    for (const Slot& slot : job_.slots) in_job_[index_of(slot)] = true;
    const Clock::time_point began = Clock::now();
    for (Slot slot : job_.slots) {
      if (claim(slot)) run_slot(slot, plan_.runs[index_of(slot)]);
    }
    // Other ranks may still need the memory.
    executor_.drop_weights();
    const double seconds = seconds_since(began);
    log_line(
        fmt::format("this rank was done after {:.3f} s, with at most {} MB of memory; "
                    "it had waited {:.3f} s between runs and {:.3f} s within them",
                    seconds, peak_megabytes(), seconds - seconds_in_runs_, seconds_waited_in_runs_));
  }

 private:
  size_t index_of(const Slot& slot) const {
    if (const auto index = outcomes_.index_of(slot.run)) return *index;
    throw std::runtime_error("the cases in the run folder have no run " + slot.run);
  }

  // Run times vary too much to assign runs in advance, so a single-rank run goes to the first rank that
  // claims it. `slot` is then updated to that rank.
  bool claim(Slot& slot) {
    if (!job_.work_stealing || slot.ranks > 1) return slot.has(world_.rank());
    if (!world_.neighbours().contains(slot.first_rank) || !world_.claim(claims_++)) return false;
    slot.first_rank = world_.rank();
    return true;
  }

  void run_slot(const Slot& slot, const Run& run) {
    // Frees weights that this run cannot reuse, since busy ranks may need the memory while it waits.
    if (previous_run_ != nullptr && !may_share_weights(*previous_run_, run)) drop_built_in_weights();
    if (previous_run_ != nullptr && previous_run_->case_index != run.case_index) executor_.drop_weights();
    previous_run_ = &run;
    RunGroup& group = world_.group(slot.first_rank, slot.ranks);
    // Only the group's first rank reads the journals, so that the ranks cannot see different states.
    const std::optional<Outcome> failure = group.rank() == 0 ? await_references(run) : std::nullopt;
    if (failure) append_event(journal_, event::Ended{run.id, *failure});
    const StorageQuota quota = group.rank() == 0 && !failure ? quotas_.await(run.id) : StorageQuota{};
    if (!group.share(failure ? "skip" : "").front().empty()) return;

    log_line(std::string(kLogHeading) + run.id);
    const Clock::time_point began = Clock::now();
    const double waited = Waiting::seconds();
    if (!try_execute(slot, run, quota, group)) exit_if_device_is_unusable();
    watchdog_.disarm();
    const double seconds = seconds_since(began);
    seconds_in_runs_ += seconds;
    seconds_waited_in_runs_ += Waiting::seconds() - waited;
    log_line(fmt::format("this run took {:.3f} s, in which this rank waited {:.3f} s", seconds,
                         Waiting::seconds() - waited));
  }

  // Otherwise every later run on this rank would end as an error. The supervisor launches new ranks.
  void exit_if_device_is_unusable() const {
    const std::string problem = executor_.device_problem();
    if (problem.empty()) return;
    log_line("this rank can no longer use its device: " + problem);
    std::_Exit(kDeviceUnusable);
  }

  // Returns false if the run failed on any rank.
  bool try_execute(const Slot& slot, const Run& run, const StorageQuota& quota, RunGroup& group) {
    // Null once the other ranks have left this run.
    RunGroup* peers = &group;
    try {
      Executed executed = execute(slot, run, quota, group);
      peers = nullptr;
      if (group.rank() == 0) append_event(journal_, event::Ended{run.id, commit(slot, std::move(executed))});
      return true;
    } catch (const PeerFailed& error) {
      log_line(fmt::format("another rank failed: {}", error.what()));
      if (has_workers(run)) find_mismatch(group);
    } catch (const SubjectFailed& error) {
      // Slurm kills a job's processes one at a time. If this rank is killed next, the worker did not crash.
      if (error.died()) std::this_thread::sleep_for(300ms);
      const Outcome::End end = error.died() ? Outcome::End::crashed : Outcome::End::error;
      fail(run, peers, error, {.end = end, .cause = error.cause()}, 120s);
    } catch (const UnusableReference& error) {
      fail(run, peers, error, {.end = Outcome::End::error, .cause = error.cause()}, 2s);
    } catch (const std::exception& error) {
      fail(run, peers, error, {.end = Outcome::End::error}, 2s);
    }
    return false;
  }

  // Waits until the runs that this one depends on have ended.
  std::optional<Outcome> await_references(const Run& run) {
    const auto is_pending = [&](size_t index) { return in_job_[index] && !outcomes_.outcome(index); };
    std::vector<size_t> awaited = run.dependencies();
    if (const std::optional<size_t> reference = executor_.reference_for_cache(run))
      awaited.push_back(*reference);
    for (auto pause = 0ms; std::ranges::any_of(awaited, is_pending); pause = std::min(pause + 1ms, 100ms)) {
      std::this_thread::sleep_for(pause);
      for (const Event& event : journals_.read_new()) {
        const auto* ended = std::get_if<event::Ended>(&event);
        const auto index = ended != nullptr ? outcomes_.index_of(ended->run) : std::nullopt;
        if (index && !outcomes_.outcome(*index)) outcomes_.set(*index, ended->outcome);
      }
    }
    return outcomes_.inherited_failure(run);
  }

  Executed execute(const Slot& slot, const Run& run, const StorageQuota& quota, RunGroup& group) {
    const auto on_start = [&] {
      note_module("the start");
      reset_hang_log();
      watchdog_.arm(run.id, slot.load_limit);
      if (group.rank() == 0) append_event(journal_, event::Started{run.id, world_.rank()});
    };
    Executed executed = executor_.execute(plan_, run, quota, group, on_start, [&] {
      // OpenMP has started by now. The ExitMonitor cannot always clean up, because srun kills it too.
      remove_openmp_mark(getpid());
      loaded_ = Clock::now();
      watchdog_.arm(run.id, slot.forward_limit);
      if (group.rank() == 0) append_event(journal_, event::Loaded{run.id});
    });
    // A barrier, so that a failure at the very end is reported in this run and not in the next.
    group.share("");
    return executed;
  }

  Outcome commit(const Slot& slot, Executed executed) const {
    const Clock::time_point began = Clock::now();
    if (slot.ranks > 1) append_event(journal_, event::Parted{slot.run});
    note_module("the forwards, writing its file");
    // Destroying the function closes the run's files, which the supervisor may remove once the run ends.
    std::exchange(executed.commit, {})();
    Outcome outcome = std::move(executed.outcome);
    outcome.seconds += seconds_since(began);

    // Checked here too, so that a slow run's status does not depend on when the supervisor polls.
    const double seconds = seconds_since(loaded_);
    if (seconds > slot.forward_limit) {
      const auto reason =
          fmt::format("it took {:.3g} s, and its limit is {:g} s", seconds, slot.forward_limit);
      outcome = Outcome::ended(Outcome::End::timeout, reason);
      outcome.seconds = seconds;
    }
    return outcome;
  }

  bool has_workers(const Run& run) const { return plan_.case_of(run).model.python.has_value(); }

  void fail(const Run& run, RunGroup* peers, const std::exception& error, Outcome outcome,
            std::chrono::seconds timeout) {
    const std::string message = error.what();
    log_line(message);
    // Drops the backtrace that LibTorch appends.
    const std::string reason = message.substr(0, message.find('\n'));
    // A full disk is not the run's fault, so the run stays pending for --resume.
    if (is_disk_full(error) || outcome.cause == FailureCause::disk_full) throw std::runtime_error(reason);
    outcome.reason = reason;
    if (outcome.end == Outcome::End::crashed) add_abort_message(log_, outcome);
    // After a worker's failure the other ranks answer at once, and their collectives may explain it.
    const bool asks_peers = dynamic_cast<const SubjectFailed*>(&error) != nullptr;
    if (!asks_peers) append_event(journal_, event::Ended{run.id, outcome});
    const bool have_answered = peers == nullptr || peers->give_up(reason, timeout);
    if (have_answered && peers != nullptr && has_workers(run)) add_mismatch(find_mismatch(*peers), outcome);
    if (asks_peers) append_event(journal_, event::Ended{run.id, std::move(outcome)});
    if (have_answered) return;
    log_line("the other ranks are stuck in this run, so this launch must end");
    std::_Exit(EXIT_FAILURE);
  }

  World& world_;
  const Job& job_;
  std::filesystem::path journal_;
  std::filesystem::path log_;
  JournalReader journals_;
  Plan plan_;
  RunOutcomes outcomes_;
  // Indexed like Plan::runs.
  std::vector<bool> in_job_;
  Executor executor_;
  QuotaReader quotas_;
  Watchdog watchdog_;
  uint64_t claims_ = 0;
  const Run* previous_run_ = nullptr;
  Clock::time_point loaded_;
  double seconds_in_runs_ = 0;
  double seconds_waited_in_runs_ = 0;
};

}  // namespace

void run_job(World& world, const RunPaths& paths, const Job& job) { RankLoop(world, paths, job).run_slots(); }

}  // namespace lockstep
