#include "rank/rank_loop.h"

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

#include "cases/load.h"
#include "comm/waiting.h"
#include "core/progress_marker.h"
#include "inputs/subject.h"
#include "os/file_io.h"
#include "rank/executor.h"
#include "rank/exit_monitor.h"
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
  return make_plan(std::move(cases));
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

class Worker {
 public:
  Worker(World& world, const RunPaths& paths, const Job& job)
      : world_(world),
        job_(job),
        journal_(paths.rank_journal(job.number, world.rank())),
        journals_(journals_of(paths, job)),
        plan_(plan_of(paths, job)),
        ledger_(plan_),
        executor_(world, plan_, job.device, paths.root),
        permits_(paths, job.number, host_name()),
        watchdog_(journal_, world.rank()) {}

  void work() {
    append_event(journal_, event::Joined{world_.rank(), host_name(), getpid(), executor_.environment()});
    in_job_.resize(plan_.runs.size());
    for (const Slot& slot : job_.slots) in_job_[index_of(slot)] = true;
    const Clock::time_point began = Clock::now();
    for (Slot slot : job_.slots) {
      if (falls_to_this_rank(slot)) take(slot, plan_.runs[index_of(slot)]);
    }
    const double seconds = seconds_since(began);
    log_line(
        fmt::format("this rank was done after {:.3f} s, with at most {} MB of memory; "
                    "it had waited {:.3f} s between runs and {:.3f} s within them",
                    seconds, peak_megabytes(), seconds - seconds_in_runs_, seconds_waited_in_runs_));
  }

 private:
  size_t index_of(const Slot& slot) const {
    if (const auto index = ledger_.index_of(slot.run)) return *index;
    throw std::runtime_error("the cases in the run folder have no run " + slot.run);
  }

  // Runs differ too much in length to be dealt out beforehand, so a run of one rank goes to the first to get
  // to it. That moves its slot.
  bool falls_to_this_rank(Slot& slot) {
    if (!job_.lets_ranks_help || slot.ranks > 1) return slot.has(world_.rank());
    if (!world_.neighbours().contains(slot.first_rank) || !world_.claim(claims_++)) return false;
    slot.first_rank = world_.rank();
    return true;
  }

  void take(const Slot& slot, const Run& run) {
    // Weights that this run won't use would lie idle while it waits, beside those of busy ranks.
    if (last_ != nullptr && !may_share_weights(*last_, run)) executor_.drop_weights();
    last_ = &run;
    RunGroup& team = world_.team(slot.first_rank, slot.ranks);
    // Only the leader reads the journals, so that the team cannot disagree about them.
    const std::optional<Outcome> failure = team.rank() == 0 ? await_yardsticks(run) : std::nullopt;
    if (failure) append_event(journal_, event::Ended{run.id, *failure});
    const StorageQuota permit = team.rank() == 0 && !failure ? permits_.await(run.id) : StorageQuota{};
    if (!team.share(failure ? "pass over" : "").front().empty()) return;

    log_line(std::string(kLogHeading) + run.id);
    const Clock::time_point began = Clock::now();
    const double waited = Waiting::seconds();
    attempt(slot, run, permit, team);
    watchdog_.disarm();
    seconds_in_runs_ += seconds_since(began);
    seconds_waited_in_runs_ += Waiting::seconds() - waited;
  }

  void attempt(const Slot& slot, const Run& run, const StorageQuota& permit, RunGroup& team) {
    // Null once the others have left.
    RunGroup* listeners = &team;
    try {
      Executed executed = execute(slot, run, permit, team);
      listeners = nullptr;
      if (team.rank() == 0) append_event(journal_, event::Ended{run.id, conclude(slot, std::move(executed))});
    } catch (const PeerFailed& error) {
      log_line(fmt::format("another rank failed: {}", error.what()));
    } catch (const SubjectFailed& error) {
      // Slurm ends a job one process after another. If our turn is next, the worker has not crashed.
      if (error.died()) std::this_thread::sleep_for(300ms);
      const Outcome::End end = error.died() ? Outcome::End::crashed : Outcome::End::error;
      fail(run, listeners, error, {.end = end, .cause = error.cause()}, 120s);
    } catch (const std::exception& error) {
      fail(run, listeners, error, {.end = Outcome::End::error}, 2s);
    }
  }

  // Waits until the run's reference and oracle have ended, or one of them has failed.
  std::optional<Outcome> await_yardsticks(const Run& run) {
    const auto is_open = [&](const std::optional<size_t>& index) {
      return index && in_job_[*index] && !ledger_.outcome(*index);
    };
    for (auto pause = 0ms; is_open(run.reference) || is_open(run.oracle);
         pause = std::min(pause + 1ms, 100ms)) {
      std::this_thread::sleep_for(pause);
      for (const Event& event : journals_.read_new()) {
        const auto* ended = std::get_if<event::Ended>(&event);
        const auto index = ended != nullptr ? ledger_.index_of(ended->run) : std::nullopt;
        if (index && !ledger_.outcome(*index)) ledger_.set(*index, ended->outcome);
      }
    }
    return ledger_.inherited_failure(run);
  }

  Executed execute(const Slot& slot, const Run& run, const StorageQuota& permit, RunGroup& team) {
    note_module("the start");
    watchdog_.arm(run.id, slot.load_limit);
    if (team.rank() == 0) append_event(journal_, event::Started{run.id, world_.rank()});
    Executed executed = executor_.execute(plan_, run, permit, team, [&] {
      // OpenMP is up by now, and srun kills a rank together with its shepherd.
      remove_openmp_mark(getpid());
      loaded_ = Clock::now();
      watchdog_.arm(run.id, slot.forward_limit);
      if (team.rank() == 0) append_event(journal_, event::Loaded{run.id});
    });
    // A rank that fails at the very end must meet this run's messages, not the next one's.
    team.share("");
    return executed;
  }

  Outcome conclude(const Slot& slot, Executed executed) const {
    const Clock::time_point began = Clock::now();
    if (slot.ranks > 1) append_event(journal_, event::Parted{slot.run});
    note_module("the forwards, writing its file");
    // With it go the files that the run has open, which the supervisor may remove once it has ended.
    std::exchange(executed.commit, {})();
    Outcome outcome = std::move(executed.outcome);
    outcome.seconds += seconds_since(began);

    // Whether a slow run passes must not depend on how soon the supervisor looked.
    const double seconds = seconds_since(loaded_);
    if (seconds > slot.forward_limit) {
      const auto reason =
          fmt::format("it took {:.3g} s, and its limit is {:g} s", seconds, slot.forward_limit);
      outcome = Outcome::ended(Outcome::End::timeout, reason);
      outcome.seconds = seconds;
    }
    return outcome;
  }

  void fail(const Run& run, RunGroup* listeners, const std::exception& error, Outcome outcome,
            std::chrono::seconds patience) {
    const std::string message = error.what();
    log_line(message);
    // LibTorch's messages go on with a backtrace.
    const std::string reason = message.substr(0, message.find('\n'));
    // A full disk is not the run's fault, so the run stays open for --resume.
    if (is_disk_full(error)) throw std::runtime_error(reason);
    outcome.reason = reason;
    append_event(journal_, event::Ended{run.id, std::move(outcome)});
    if (listeners == nullptr || listeners->give_up(reason, patience)) return;
    log_line("the other ranks are stuck in this run, so this launch must end");
    std::_Exit(EXIT_FAILURE);
  }

  World& world_;
  const Job& job_;
  std::filesystem::path journal_;
  JournalReader journals_;
  Plan plan_;
  RunOutcomes ledger_;
  // For each of the plan's runs.
  std::vector<bool> in_job_;
  Executor executor_;
  QuotaReader permits_;
  Watchdog watchdog_;
  uint64_t claims_ = 0;
  const Run* last_ = nullptr;
  Clock::time_point loaded_;
  double seconds_in_runs_ = 0;
  double seconds_waited_in_runs_ = 0;
};

}  // namespace

void work(World& world, const RunPaths& paths, const Job& job) { Worker(world, paths, job).work(); }

}  // namespace lockstep
