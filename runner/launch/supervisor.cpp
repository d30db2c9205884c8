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
#include "core/words.h"
#include "launch/launch.h"
#include "launch/make_job.h"
#include "launch/post_mortem.h"
#include "launch/replay.h"
#include "launch/schedule.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Launches in a row that may end without a verdict before we give up on their lane.
constexpr int kFruitlessLaunches = 3;

// A lane, and what goes on in it.
struct Berth {
  Lane lane;
  std::unique_ptr<Launch> launch;
  // Of that launch: its runs, whether they are suspects, and why it was closed early.
  std::vector<size_t> runs;
  bool tries_suspects = false;
  std::string trouble;
  int fruitless = 0;
  bool is_given_up = false;
};

std::vector<Berth> berths_for(const Plan& plan, const Supervision& how, bool needs_one_lane) {
  int widest = needs_one_lane ? how.ranks : 1;
  for (const Run& run : plan.runs) {
    if (run.cell.layout.ranks() <= how.ranks) widest = std::max(widest, run.cell.layout.ranks());
  }
  const std::vector<Lane> lanes = how.launcher == Launcher::outer
                                      ? std::vector<Lane>{{.ranks = how.ranks, .is_indivisible = true}}
                                      : lanes_of(how.ranks, widest, current_environment());
  std::vector<Berth> berths;
  berths.reserve(lanes.size());
  for (const Lane& lane : lanes) berths.push_back({lane});
  return berths;
}

class Supervisor {
 public:
  Supervisor(const Plan& plan, const RunFolder& folder, const Supervision& how, const StopRequest& stop,
             Storekeeper& keeper)
      : plan_(plan),
        folder_(folder),
        paths_(folder.paths()),
        how_(how),
        stop_(stop),
        keeper_(keeper),
        history_(replay(plan, paths_)),
        berths_(berths_for(plan, how, keeper.is_tight())) {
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
    for (Berth& berth : berths_) vacate(berth);
    if (runnable().empty()) stopped_.clear();
    if (std::string trouble = keeper_.close(history_.ledger); stopped_.empty()) stopped_ = std::move(trouble);
    return {history_.ledger.close(stopped_), stopped_, history_.launches, history_.ranks};
  }

 private:
  void launch_until_done() {
    while (true) {
      if (stopped_.empty()) stopped_ = stop_.reason();
      for (Berth& berth : berths_) {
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
    return std::ranges::any_of(berths_, [](const Berth& berth) { return berth.launch != nullptr; });
  }

  size_t lanes_left() const { return std::ranges::count(berths_, false, &Berth::is_given_up); }

  // Ends the pending runs that cannot run, and returns the rest.
  std::vector<size_t> runnable() {
    Ledger& ledger = history_.ledger;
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
    Berth* free = nullptr;
    for (Berth& berth : berths_) {
      if (berth.launch || berth.is_given_up) continue;
      if (free == nullptr || berth.fruitless < free->fruitless) free = &berth;
    }
    if (free == nullptr) return false;

    std::vector<size_t> taken;
    for (const Berth& berth : berths_) taken.insert(taken.end(), berth.runs.begin(), berth.runs.end());
    const std::vector<size_t> open = apart_from(plan_, runnable(), taken);
    if (open.empty()) return false;
    std::ranges::copy_if(open, std::back_inserter(free->runs),
                         [&](size_t run) { return suspects_.contains(run); });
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

  void start(Berth& berth) {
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

  void tend(Berth& berth) {
    Launch& launch = *berth.launch;
    follow(launch);
    if (!launch.is_closed() && (launch.has_come_to_an_end() || !stopped_.empty())) {
      berth.trouble = launch.state().is_complete() ? "" : find_cause(berth);
      // Ranks that leave by themselves do so without complaints from an outer launcher.
      launch.close(berth.trouble.empty() ? 20s : (launch.state().failure() ? 2s : 0s));
    }
    if (!launch.is_closed() || !launch.is_gone()) return;
    follow(launch);
    const std::optional<event::Failed> failure = launch.state().failure();
    berth.fruitless = launch.state().ended_count() == 0 ? berth.fruitless + 1 : 0;
    vacate(berth);
    if (!berth.trouble.empty()) decide_on_relaunch(berth, failure);
  }

  void vacate(Berth& berth) const {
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

  void blame(const Launch& launch, const event::Ended& ended) {
    append_event(paths_.supervisor_journal(launch.state().job().number), ended);
    const bool is_crash = ended.outcome.end == Outcome::End::crashed;
    how_.on_notice(fmt::format("{} {}", ended.run, is_crash ? "crashed" : "timed out"));
  }

  // Says why an incomplete launch must end, and journals a verdict for the runs that are to blame.
  std::string find_cause(const Berth& berth) {
    const Launch& launch = *berth.launch;
    const LaunchState& state = launch.state();
    if (const auto& failure = state.failure()) return failure->reason;
    const std::vector<event::Ended> hangs = state.hangs(launch.now());
    // An outer launcher stops us because of a death. Slurm, ending a job, reaches some ranks before others
    // and all before us, and a rank that lost its peer that way has not crashed.
    const bool is_outer = how_.launcher == Launcher::outer;
    if (stopped_.empty() && !is_outer && (state.first_death() || launch.exit_code()))
      stopped_ = stop_.await(300ms);
    if (state.first_death() && (is_outer || stopped_.empty())) {
      if (const auto crash = crash_in(state, paths_)) blame(launch, *crash);
      return describe_death(state);
    }
    if (!stopped_.empty()) return stopped_;
    if (launch.exit_code()) return explain_exit(berth);
    for (const event::Ended& hang : hangs) blame(launch, hang);
    return hangs.empty() ? "the ranks stopped answering" : "a run hung";
  }

  // The launcher is gone and no rank's death is on record, as when a whole host is lost.
  std::string explain_exit(const Berth& berth) {
    const Launch& launch = *berth.launch;
    if (launch.exit_code() == kJournalUnwritable) {
      return stopped_ =
                 fmt::format("the ranks cannot write to {}; is the disk full?", paths_.journal().string());
    }
    std::string cause = launch.describe_exit();
    const std::vector<const Slot*> in_flight = launch.state().in_flight();
    // Only a run that was alone and had been suspected before: the launcher itself may have been killed.
    if (in_flight.size() == 1 && berth.tries_suspects) {
      blame(launch, {in_flight.front()->run, Outcome::ended(Outcome::End::crashed, cause)});
      return cause;
    }
    for (const Slot* slot : in_flight) {
      if (const auto index = history_.ledger.index_of(slot->run)) suspects_.insert(*index);
    }
    return cause;
  }

  void decide_on_relaunch(Berth& berth, const std::optional<event::Failed>& failure) {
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
  void give_up(Berth& berth, const std::string& reason) {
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
  Storekeeper& keeper_;
  History history_;
  std::vector<Berth> berths_;
  // The runs that were in flight when a launch ended for no known reason.
  std::set<size_t> suspects_;
  std::string stopped_;
};

}  // namespace

Sweep supervise(const Plan& plan, const RunFolder& folder, const Supervision& how, const StopRequest& stop) {
  std::optional<Storekeeper> keeper;
  try {
    keeper.emplace(plan, folder.paths(), how.storage);
  } catch (const InputError&) {
    folder.discard();
    throw;
  }
  return Supervisor(plan, folder, how, stop, *keeper).run();
}

}  // namespace lockstep
