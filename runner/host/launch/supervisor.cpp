#include "launch/supervisor.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <set>
#include <system_error>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/format.h"
#include "launch/launch_failure.h"
#include "launch/make_job.h"
#include "launch/past_launches.h"
#include "launch/schedule.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// A lane is disabled after this many consecutive launches in which no run ended.
constexpr int kMaxFailedLaunches = 3;

// The supervisor's state for one lane.
struct LaneState {
  Lane lane;
  // The current launch, or null. The next three fields describe it.
  std::unique_ptr<Launch> launch;
  std::vector<size_t> runs;
  bool retries_suspects = false;
  // Why the launch was closed early, or empty.
  std::string error;
  // Consecutive launches in which no run ended.
  int failed_launches = 0;
  bool is_disabled = false;
};

// Splits this process's allocation into lanes that each fit the plan's widest run.
std::vector<LaneState> make_lanes(const Plan& plan, Launcher launcher, int ranks, bool needs_one_lane) {
  int widest = needs_one_lane ? ranks : 1;
  for (const Run& run : plan.runs) {
    if (run.cell.layout.ranks() <= ranks) widest = std::max(widest, run.cell.layout.ranks());
  }
  const std::vector<Lane> lanes = find_lanes(launcher, ranks, widest, current_environment());
  std::vector<LaneState> states;
  states.reserve(lanes.size());
  for (const Lane& lane : lanes) states.push_back({lane});
  return states;
}

// Returns the idle lane with the fewest failed launches, or null.
LaneState* find_idle_lane(std::vector<LaneState>& lanes) {
  LaneState* best = nullptr;
  for (LaneState& state : lanes) {
    if (state.launch || state.is_disabled) continue;
    if (best == nullptr || state.failed_launches < best->failed_launches) best = &state;
  }
  return best;
}

class Supervisor {
 public:
  Supervisor(const Plan& plan, const RunFolder& folder, const SupervisorOptions& options,
             const StopRequest& stop, QuotaManager& quota)
      : plan_(plan),
        folder_(folder),
        paths_(folder.paths()),
        options_(options),
        stop_(stop),
        quota_(quota),
        history_(read_past_launches(plan, paths_)),
        lanes_(make_lanes(plan, options.launcher, options.ranks, quota.may_run_out())) {
    quota.requeue_pruned(history_.outcomes);
  }

  Sweep run() {
    try {
      launch_until_done();
    } catch (const InputError& error) {
      // Once any rank has joined, there may be results to keep and report.
      if (history_.ranks.empty()) {
        lanes_.clear();
        folder_.discard();
        throw;
      }
      stopped_ = error.diagnostics().front().message;
    } catch (const std::system_error& error) {
      stopped_ = error.what();
    }
    for (LaneState& state : lanes_) release_lane(state);
    if (runnable().empty()) stopped_.clear();
    if (std::string error = quota_.close(history_.outcomes); stopped_.empty()) stopped_ = std::move(error);
    return {history_.outcomes.close(stopped_), stopped_, history_.launches, history_.ranks};
  }

 private:
  void launch_until_done() {
    while (true) {
      if (stopped_.empty()) stopped_ = stop_.reason();
      for (LaneState& state : lanes_) {
        if (state.launch) poll_lane(state);
      }
      while (stopped_.empty() && launch_another()) continue;
      poll_storage();
      options_.on_progress(history_.outcomes.combinations_done());
      if (!has_active_launch()) return;
      std::this_thread::sleep_for(20ms);
    }
  }

  void poll_storage() {
    const bool was_pruning = quota_.is_pruning();
    if (std::string error = quota_.poll(history_.outcomes); stopped_.empty()) stopped_ = std::move(error);
    if (quota_.is_pruning() && !was_pruning)
      options_.on_notice(
          "not all tensors fit, so from now on only outputs and the taps around a divergence are kept");
  }

  bool has_active_launch() const {
    return std::ranges::any_of(lanes_, [](const LaneState& state) { return state.launch != nullptr; });
  }

  size_t lanes_left() const { return std::ranges::count(lanes_, false, &LaneState::is_disabled); }

  // Gives an outcome to the pending runs that cannot run, and returns the rest.
  std::vector<size_t> runnable() {
    RunOutcomes& outcomes = history_.outcomes;
    for (const size_t index : outcomes.pending()) {
      const Run& run = plan_.runs[index];
      if (const int width = run.cell.layout.ranks(); width > options_.ranks) {
        const auto reason = fmt::format("it needs {} ranks, and the run has {}", width, options_.ranks);
        outcomes.set(index, Outcome::ended(Outcome::End::not_run, reason));
      } else {
        outcomes.set(index, outcomes.inherited_failure(run));
      }
    }
    return outcomes.pending();
  }

  // Returns false if no lane is idle, or there is no work for it.
  bool launch_another() {
    // The first launch runs alone, because it chooses the device for all or rejects the command.
    if (history_.ranks.empty() && has_active_launch()) return false;
    LaneState* idle = find_idle_lane(lanes_);
    if (idle == nullptr) return false;

    std::vector<size_t> taken;
    for (const LaneState& state : lanes_) taken.insert(taken.end(), state.runs.begin(), state.runs.end());
    const std::vector<size_t> available = independent_runs(plan_, runnable(), taken);
    if (available.empty()) return false;
    std::ranges::copy_if(available, std::back_inserter(idle->runs),
                         [&](size_t run) { return suspects_.contains(plan_.runs[run].id); });
    idle->retries_suspects = !idle->runs.empty();
    if (!idle->retries_suspects) idle->runs = lane_share(plan_, available, lanes_left());
    start(*idle);
    return true;
  }

  // `auto` is resolved once, so that a variant and its reference use the same kind of device.
  std::string device() const {
    if (history_.ranks.empty()) return options_.device;
    return history_.ranks.begin()->second.environment.value("device", "cpu") == "cpu" ? "cpu" : "cuda";
  }

  void start(LaneState& state) {
    const Lane& lane = state.lane;
    Job job = make_job(plan_, state.runs, lane.ranks, state.retries_suspects);
    if (lane.is_indivisible) job.ranks = lane.ranks;
    job.first_rank = lane.first_rank;
    job.number = history_.launches + 1;
    job.device = device();
    job.cache = options_.cache;
    quota_.add_job(job, history_.outcomes);
    write_job(paths_, job);
    history_.launches = job.number;

    const RankCommand rank_command{RankCommand::Kind::run, fs::absolute(paths_.root), job.number};
    const std::vector<std::string> program{options_.rank_program, rank_command.encode()};
    const Command command = launch_command(options_.launcher, job.ranks, program, current_environment(),
                                           first_nodes(lane.nodes, job.ranks));
    const fs::path log = lane.first_rank == 0 || history_.ranks.empty()
                             ? paths_.launcher_log()
                             : paths_.logs() / fmt::format("launcher-{}.log", lane.first_rank);
    state.launch =
        std::make_unique<Launch>(job, command, journals_of(paths_, job), log, folder_.launch_lock());
    options_.on_launch();
  }

  void poll_lane(LaneState& state) {
    Launch& launch = *state.launch;
    record_events(launch);
    if (!launch.is_closed() &&
        (launch.exit_code() || launch.state().should_end(launch.now()) || !stopped_.empty())) {
      state.error = launch.state().is_complete() ? "" : record_failure(state);
      // Ranks that exit by themselves clean up, and an outer launcher prints no error about them.
      const std::optional<event::Failed>& failure = launch.state().failure();
      const bool will_exit = state.error.empty() || (failure && failure->bad_input && history_.ranks.empty());
      const auto timeout = failure ? 2s : 0s;
      append_event(paths_.supervisor_journal(launch.state().job().number), event::Closed{});
      launch.close(will_exit ? 20s : timeout);
    }
    if (!launch.is_closed() || !launch.try_reap()) return;
    record_events(launch);
    const std::optional<event::Failed> failure = launch.state().failure();
    state.failed_launches = launch.state().ended_count() == 0 ? state.failed_launches + 1 : 0;
    release_lane(state);
    if (!state.error.empty()) decide_on_relaunch(state, failure);
  }

  void release_lane(LaneState& state) const {
    state.launch.reset();
    for (const size_t run : std::exchange(state.runs, {})) folder_.remove_partial_file(plan_.runs[run]);
  }

  void record_events(Launch& launch) {
    for (const Event& event : launch.poll()) {
      if (const auto* joined = std::get_if<event::Joined>(&event))
        history_.ranks[launch.state().job().first_rank + joined->rank] = *joined;
      const auto* ended = std::get_if<event::Ended>(&event);
      if (const auto index = ended != nullptr ? history_.outcomes.index_of(ended->run) : std::nullopt)
        history_.outcomes.set(*index, ended->outcome);
    }
  }

  // Returns why an incomplete launch must end, and records outcomes for the runs that caused it.
  std::string record_failure(const LaneState& state) {
    const Launch& launch = *state.launch;
    const bool has_death = launch.state().first_death().has_value();
    // When Slurm cancels a job, it signals the ranks one at a time and this process last. A rank that dies
    // from losing its peer that way has not crashed, so this waits for the signal. With an outer launcher
    // it is the reverse: the death is what causes the signal.
    const bool is_outer = options_.launcher == Launcher::outer;
    if (stopped_.empty() && !is_outer && (has_death || launch.exit_code())) stopped_ = stop_.await(300ms);
    if (!stopped_.empty() && !(is_outer && has_death)) return stopped_;

    const LaunchFailure failure = find_launch_failure(launch, paths_, state.retries_suspects);
    for (const event::Ended& ended : failure.failed_runs) {
      append_event(paths_.supervisor_journal(launch.state().job().number), ended);
      const bool is_crash = ended.outcome.end == Outcome::End::crashed;
      options_.on_notice(fmt::format("{} {}", ended.run, is_crash ? "crashed" : "timed out"));
    }
    suspects_.insert(failure.suspects.begin(), failure.suspects.end());
    if (failure.is_fatal) stopped_ = failure.cause;
    return failure.cause;
  }

  void decide_on_relaunch(LaneState& state, const std::optional<event::Failed>& failure) {
    if (failure && failure->bad_input && history_.ranks.empty()) throw InputError({}, failure->reason);
    if (!stopped_.empty()) return;
    const std::string& error = state.error;
    if (failure) {
      disable_lane(state, failure->reason);
    } else if (options_.launcher == Launcher::outer) {
      disable_lane(state, error + ", and ranks that lockstep did not start cannot be restarted");
    } else if (state.failed_launches == kMaxFailedLaunches) {
      disable_lane(state, fmt::format("{} in a row got nothing done: {}",
                                      counted(state.failed_launches, "attempt"), error));
    } else if (!runnable().empty()) {
      options_.on_notice("launching again, because " + error.substr(0, error.find(';')));
    }
  }

  // A bad node or GPU disables only its own lane. The supervisor stops when no lane is left.
  void disable_lane(LaneState& state, const std::string& reason) {
    state.is_disabled = true;
    if (lanes_left() == 0) {
      stopped_ = reason;
    } else {
      options_.on_notice(fmt::format("going on without {}: {}", names_of(state.lane.nodes), reason));
    }
  }

  const Plan& plan_;
  const RunFolder& folder_;
  const RunPaths& paths_;
  const SupervisorOptions& options_;
  const StopRequest& stop_;
  QuotaManager& quota_;
  LaunchHistory history_;
  std::vector<LaneState> lanes_;
  // The runs that were in flight when a launch ended for no known reason.
  std::set<std::string> suspects_;
  std::string stopped_;
};

}  // namespace

Sweep supervise(const Plan& plan, const RunFolder& folder, const SupervisorOptions& options,
                const StopRequest& stop) {
  std::optional<QuotaManager> quota;
  try {
    quota.emplace(plan, folder.paths(), options.storage);
  } catch (const InputError&) {
    folder.discard();
    throw;
  }
  return Supervisor(plan, folder, options, stop, *quota).run();
}

}  // namespace lockstep
