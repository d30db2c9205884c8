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
#include "launch/lane_state.h"
#include "launch/launch_failure.h"
#include "launch/make_job.h"
#include "launch/past_launches.h"
#include "launch/schedule.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Launches in a row that may end without a verdict before we give up on their lane.
constexpr int kFruitlessLaunches = 3;

class Supervisor {
 public:
  Supervisor(const Plan& plan, const RunFolder& folder, const Supervision& how, const StopRequest& stop,
             QuotaManager& keeper)
      : plan_(plan),
        folder_(folder),
        paths_(folder.paths()),
        how_(how),
        stop_(stop),
        keeper_(keeper),
        history_(replay(plan, paths_)),
        berths_(berths_for(plan, how.launcher, how.ranks, keeper.is_tight())) {
    keeper.reopen(history_.ledger);
  }

  Sweep run() {
    try {
      launch_until_done();
    } catch (const InputError& error) {
      // Once a rank has been at work, there are results to keep and report.
      if (history_.ranks.empty()) {
        berths_.clear();
        folder_.discard();
        throw;
      }
      stopped_ = error.diagnostics().front().message;
    } catch (const std::system_error& error) {
      stopped_ = error.what();
    }
    for (LaneState& berth : berths_) vacate(berth);
    if (runnable().empty()) stopped_.clear();
    if (std::string trouble = keeper_.close(history_.ledger); stopped_.empty()) stopped_ = std::move(trouble);
    return {history_.ledger.close(stopped_), stopped_, history_.launches, history_.ranks};
  }

 private:
  void launch_until_done() {
    while (true) {
      if (stopped_.empty()) stopped_ = stop_.reason();
      for (LaneState& berth : berths_) {
        if (berth.launch) tend(berth);
      }
      while (stopped_.empty() && launch_another()) continue;
      tend_storage();
      how_.on_progress(history_.ledger.combinations_done());
      if (!is_any_launch_up()) return;
      std::this_thread::sleep_for(20ms);
    }
  }

  void tend_storage() {
    const bool was_lean = keeper_.is_lean();
    if (std::string trouble = keeper_.tend(history_.ledger); stopped_.empty()) stopped_ = std::move(trouble);
    if (keeper_.is_lean() && !was_lean)
      how_.on_notice(
          "not all tensors fit, so from here on only outputs and the taps around a divergence are kept");
  }

  bool is_any_launch_up() const {
    return std::ranges::any_of(berths_, [](const LaneState& berth) { return berth.launch != nullptr; });
  }

  size_t lanes_left() const { return std::ranges::count(berths_, false, &LaneState::is_given_up); }

  // Ends the pending runs that cannot run, and returns the rest.
  std::vector<size_t> runnable() {
    RunOutcomes& ledger = history_.ledger;
    for (const size_t index : ledger.pending()) {
      const Run& run = plan_.runs[index];
      if (const int width = run.cell.layout.ranks(); width > how_.ranks) {
        const auto reason = fmt::format("it needs {} ranks, and the run has {}", width, how_.ranks);
        ledger.set(index, Outcome::ended(Outcome::End::not_run, reason));
      } else {
        ledger.set(index, ledger.inherited_failure(run));
      }
    }
    return ledger.pending();
  }

  // False if no lane is free, or there is no work for it.
  bool launch_another() {
    // The first launch to come up chooses the device for all, or refuses the command.
    if (history_.ranks.empty() && is_any_launch_up()) return false;
    LaneState* free = free_berth(berths_);
    if (free == nullptr) return false;

    std::vector<size_t> taken;
    for (const LaneState& berth : berths_) taken.insert(taken.end(), berth.runs.begin(), berth.runs.end());
    const std::vector<size_t> open = apart_from(plan_, runnable(), taken);
    if (open.empty()) return false;
    std::ranges::copy_if(open, std::back_inserter(free->runs),
                         [&](size_t run) { return suspects_.contains(plan_.runs[run].id); });
    free->tries_suspects = !free->runs.empty();
    if (!free->tries_suspects) free->runs = share_of(plan_, open, lanes_left());
    start(*free);
    return true;
  }

  // `auto` chooses once, or a variant could be held against a reference from another kind of device.
  std::string device() const {
    if (history_.ranks.empty()) return how_.device;
    return history_.ranks.begin()->second.environment.value("device", "cpu") == "cpu" ? "cpu" : "cuda";
  }

  void start(LaneState& berth) {
    const Lane& lane = berth.lane;
    Job job =
        berth.tries_suspects ? make_serial_job(plan_, berth.runs) : make_job(plan_, berth.runs, lane.ranks);
    if (lane.is_indivisible) job.ranks = lane.ranks;
    job.first_rank = lane.first_rank;
    job.number = history_.launches + 1;
    job.device = device();
    keeper_.admit(job, history_.ledger);
    write_job(paths_, job);
    history_.launches = job.number;

    const std::vector<std::string> program{how_.rank_program, fs::absolute(paths_.root),
                                           std::to_string(job.number)};
    const Command command = launch_command(how_.launcher, job.ranks, program, current_environment(),
                                           first_nodes(lane.nodes, job.ranks));
    const fs::path log = lane.first_rank == 0 || history_.ranks.empty()
                             ? paths_.launcher_log()
                             : paths_.logs() / fmt::format("launcher-{}.log", lane.first_rank);
    berth.launch = std::make_unique<Launch>(job, command, folder_, log);
    how_.on_launch();
  }

  void tend(LaneState& berth) {
    Launch& launch = *berth.launch;
    follow(launch);
    if (!launch.is_closed() && (launch.has_come_to_an_end() || !stopped_.empty())) {
      berth.trouble = launch.state().is_complete() ? "" : find_cause(berth);
      // Ranks that leave by themselves tidy up, and draw no complaints from an outer launcher.
      const std::optional<event::Failed>& failure = launch.state().failure();
      const bool all_leave =
          berth.trouble.empty() || (failure && failure->bad_input && history_.ranks.empty());
      const auto patience = failure ? 2s : 0s;
      launch.close(all_leave ? 20s : patience);
    }
    if (!launch.is_closed() || !launch.is_gone()) return;
    follow(launch);
    const std::optional<event::Failed> failure = launch.state().failure();
    berth.fruitless = launch.state().ended_count() == 0 ? berth.fruitless + 1 : 0;
    vacate(berth);
    if (!berth.trouble.empty()) decide_on_relaunch(berth, failure);
  }

  void vacate(LaneState& berth) const {
    berth.launch.reset();
    for (const size_t run : std::exchange(berth.runs, {})) folder_.remove_partial_file(plan_.runs[run]);
  }

  void follow(Launch& launch) {
    for (const Event& event : launch.follow()) {
      if (const auto* joined = std::get_if<event::Joined>(&event))
        history_.ranks[launch.state().job().first_rank + joined->rank] = *joined;
      const auto* ended = std::get_if<event::Ended>(&event);
      if (const auto index = ended != nullptr ? history_.ledger.index_of(ended->run) : std::nullopt)
        history_.ledger.set(*index, ended->outcome);
    }
  }

  // Says why an incomplete launch must end, and journals a verdict for the runs that are to blame.
  std::string find_cause(const LaneState& berth) {
    const Launch& launch = *berth.launch;
    const bool has_death = launch.state().first_death().has_value();
    // An outer launcher stops us because of a death. Slurm, ending a job, reaches some ranks before others
    // and all before us, and a rank that lost its peer that way has not crashed.
    const bool is_outer = how_.launcher == Launcher::outer;
    if (stopped_.empty() && !is_outer && (has_death || launch.exit_code())) stopped_ = stop_.await(300ms);
    if (!stopped_.empty() && !(is_outer && has_death)) return stopped_;

    const LaunchFailure inquest = hold_inquest(launch, paths_, berth.tries_suspects);
    for (const event::Ended& ended : inquest.culprits) {
      append_event(paths_.supervisor_journal(launch.state().job().number), ended);
      const bool is_crash = ended.outcome.end == Outcome::End::crashed;
      how_.on_notice(fmt::format("{} {}", ended.run, is_crash ? "crashed" : "timed out"));
    }
    suspects_.insert(inquest.suspects.begin(), inquest.suspects.end());
    if (inquest.stops_the_run) stopped_ = inquest.cause;
    return inquest.cause;
  }

  void decide_on_relaunch(LaneState& berth, const std::optional<event::Failed>& failure) {
    if (failure && failure->bad_input && history_.ranks.empty()) throw InputError({}, failure->reason);
    if (!stopped_.empty()) return;
    const std::string& trouble = berth.trouble;
    if (failure) {
      give_up(berth, failure->reason);
    } else if (how_.launcher == Launcher::outer) {
      give_up(berth, trouble + ", and ranks that lockstep did not start cannot be started again");
    } else if (berth.fruitless == kFruitlessLaunches) {
      give_up(berth,
              fmt::format("{} in a row got nothing done: {}", counted(berth.fruitless, "attempt"), trouble));
    } else if (!runnable().empty()) {
      how_.on_notice("launching again, because " + trouble.substr(0, trouble.find(';')));
    }
  }

  // A bad node or GPU costs only its lane. The run stops with the last one.
  void give_up(LaneState& berth, const std::string& reason) {
    berth.is_given_up = true;
    if (lanes_left() == 0) {
      stopped_ = reason;
    } else {
      how_.on_notice(fmt::format("going on without {}: {}", names_of(berth.lane.nodes), reason));
    }
  }

  const Plan& plan_;
  const RunFolder& folder_;
  const RunPaths& paths_;
  const Supervision& how_;
  const StopRequest& stop_;
  QuotaManager& keeper_;
  History history_;
  std::vector<LaneState> berths_;
  // The runs that were in flight when a launch ended for no known reason.
  std::set<std::string> suspects_;
  std::string stopped_;
};

}  // namespace

Sweep supervise(const Plan& plan, const RunFolder& folder, const Supervision& how, const StopRequest& stop) {
  std::optional<QuotaManager> keeper;
  try {
    keeper.emplace(plan, folder.paths(), how.storage);
  } catch (const InputError&) {
    folder.discard();
    throw;
  }
  return Supervisor(plan, folder, how, stop, *keeper).run();
}

}  // namespace lockstep
