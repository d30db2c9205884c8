#include "launch/supervisor.h"

#include <fmt/format.h>

#include <chrono>
#include <system_error>

#include "core/error.h"
#include "core/words.h"
#include "launch/launch_state.h"
#include "launch/make_job.h"
#include "launch/post_mortem.h"
#include "launch/replay.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Launches in a row that may end without a verdict before we give up.
constexpr int kFruitlessLaunches = 3;

struct Launch {
  Launch(const Job& job, const Command& command, const RunFolder& folder)
      : state(job),
        journals(journals_of(folder.paths(), job)),
        log_start(fs::exists(folder.paths().launcher_log()) ? fs::file_size(folder.paths().launcher_log())
                                                            : 0),
        process(command, folder.paths().launcher_log(), folder.launch_lock()) {}

  double now() const { return std::chrono::duration<double>(Clock::now() - began).count(); }

  LaunchState state;
  JournalReader journals;
  uint64_t log_start;
  Process process;
  Clock::time_point began = Clock::now();
};

class Supervisor {
 public:
  Supervisor(const Plan& plan, const RunFolder& folder, const Supervision& how, const StopRequest& stop)
      : plan_(plan),
        folder_(folder),
        paths_(folder.paths()),
        how_(how),
        stop_(stop),
        history_(replay(plan, paths_)) {}

  Sweep run() {
    try {
      launch_until_done();
    } catch (const InputError& error) {
      // Once a rank has been at work, there are results to keep and report.
      if (history_.ranks.empty()) {
        folder_.discard();
        throw;
      }
      stopped_ = error.diagnostics().front().message;
    } catch (const std::system_error& error) {
      stopped_ = error.what();
    }
    if (runnable().empty()) stopped_.clear();
    return {history_.ledger.close(stopped_), stopped_, history_.launches, history_.ranks};
  }

 private:
  void launch_until_done() {
    for (auto runs = runnable(); !runs.empty() && stopped_.empty(); runs = runnable()) {
      how_.on_progress(history_.ledger.combinations_done());
      stopped_ = stop_.reason();
      if (stopped_.empty()) launch(next_job(runs));
    }
  }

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

  Job next_job(const std::vector<size_t>& runs) {
    std::erase_if(suspects_, [&](size_t run) { return history_.ledger.outcome(run).has_value(); });
    Job job = suspects_.empty() ? make_job(plan_, runs, how_.ranks) : make_serial_job(plan_, suspects_);
    if (how_.launcher == Launcher::outer) job.ranks = how_.ranks;
    job.number = history_.launches + 1;
    job.device = device();
    return job;
  }

  // `auto` chooses once, or a variant could be held against a reference from another kind of device.
  std::string device() const {
    if (history_.ranks.empty()) return how_.device;
    return history_.ranks.begin()->second.environment.value("device", "cpu") == "cpu" ? "cpu" : "cuda";
  }

  void launch(const Job& job) {
    write_job(paths_, job);
    history_.launches = job.number;
    const std::vector<std::string> program{how_.rank_program, fs::absolute(paths_.root),
                                           std::to_string(job.number)};
    Launch launch(job, launch_command(how_.launcher, job.ranks, program, current_environment()), folder_);
    how_.on_launch();

    watch(launch);
    const std::string trouble = launch.state.is_complete() ? "" : find_cause(launch);
    append_event(paths_.supervisor_journal(job.number), event::Closed{});
    // Ranks that leave by themselves do so without complaints from an outer launcher.
    if (trouble.empty() || launch.state.failure()) launch.process.exit_code(trouble.empty() ? 20s : 2s);
    launch.process.end();
    read_journals(launch);
    folder_.remove_partial_files();
    if (!trouble.empty()) decide_on_relaunch(launch.state, trouble);
  }

  // Until the job is done or something is wrong.
  void watch(Launch& launch) {
    const LaunchState& state = launch.state;
    while (true) {
      const bool has_exited = launch.process.exit_code(30ms).has_value();
      const bool must_stop = !stop_.reason().empty();
      read_journals(launch);
      how_.on_progress(history_.ledger.combinations_done());
      if (has_exited || must_stop || state.is_complete() || state.failure() || state.first_death() ||
          state.is_stalled(launch.now()) || !state.hangs(launch.now()).empty()) {
        return;
      }
    }
  }

  void read_journals(Launch& launch) {
    for (const Event& event : launch.journals.read_new()) {
      if (!launch.state.apply(event, launch.now())) continue;
      if (const auto* joined = std::get_if<event::Joined>(&event)) history_.ranks[joined->rank] = *joined;
      if (const auto* ended = std::get_if<event::Ended>(&event)) {
        if (const auto index = history_.ledger.index_of(ended->run))
          history_.ledger.set(*index, ended->outcome);
      }
    }
  }

  void blame(const Launch& launch, const event::Ended& ended) {
    append_event(paths_.supervisor_journal(launch.state.job().number), ended);
    const bool is_crash = ended.outcome.end == Outcome::End::crashed;
    how_.on_notice(fmt::format("{} {}", ended.run, is_crash ? "crashed" : "timed out"));
  }

  // Says why an incomplete launch must end, and journals a verdict for the runs that are to blame.
  std::string find_cause(Launch& launch) {
    const LaunchState& state = launch.state;
    if (const auto& failure = state.failure()) return stopped_ = failure->reason;
    const std::vector<event::Ended> hangs = state.hangs(launch.now());
    if (const auto& death = state.first_death()) {
      if (const auto crash = crash_in(state, paths_)) blame(launch, *crash);
      return describe(*death);
    }
    if (stopped_ = stop_.reason(); !stopped_.empty()) return stopped_;
    if (const auto exit_code = launch.process.exit_code()) return explain_exit(launch, *exit_code);
    for (const event::Ended& hang : hangs) blame(launch, hang);
    return hangs.empty() ? "the ranks stopped answering" : "a run hung";
  }

  // The launcher is gone and no rank's death is on record, as when a whole host is lost.
  std::string explain_exit(const Launch& launch, int exit_code) {
    if (exit_code == kJournalUnwritable) {
      return stopped_ =
                 fmt::format("the ranks cannot write to {}; is the disk full?", paths_.journal().string());
    }
    std::string cause = fmt::format("the launcher exited with status {}{}", exit_code,
                                    log_excerpt(paths_, paths_.launcher_log(), launch.log_start));
    const std::vector<const Slot*> in_flight = launch.state.in_flight();
    // Only a run that was alone and had been suspected before: the launcher itself may have been killed.
    if (in_flight.size() == 1 && !suspects_.empty()) {
      blame(launch, {in_flight.front()->run, Outcome::ended(Outcome::End::crashed, cause)});
      return cause;
    }
    for (const Slot* slot : in_flight) {
      if (const auto index = history_.ledger.index_of(slot->run)) suspects_.push_back(*index);
    }
    return cause;
  }

  void decide_on_relaunch(const LaunchState& state, const std::string& trouble) {
    if (const auto& failure = state.failure(); failure && failure->bad_input && history_.ranks.empty())
      throw InputError({}, failure->reason);
    if (!stopped_.empty()) return;
    fruitless_ = state.ended_count() == 0 ? fruitless_ + 1 : 0;
    if (how_.launcher == Launcher::outer) {
      stopped_ = trouble + ", and ranks that lockstep did not start cannot be started again";
    } else if (fruitless_ == kFruitlessLaunches) {
      stopped_ = fmt::format("{} in a row got nothing done: {}", counted(fruitless_, "attempt"), trouble);
    } else if (!runnable().empty()) {
      how_.on_notice("launching again, because " + trouble.substr(0, trouble.find(';')));
    }
  }

  const Plan& plan_;
  const RunFolder& folder_;
  const RunPaths& paths_;
  const Supervision& how_;
  const StopRequest& stop_;
  History history_;
  // The runs that were in flight when a launch ended for no known reason.
  std::vector<size_t> suspects_;
  int fruitless_ = 0;
  std::string stopped_;
};

}  // namespace

Sweep supervise(const Plan& plan, const RunFolder& folder, const Supervision& how, const StopRequest& stop) {
  return Supervisor(plan, folder, how, stop).run();
}

}  // namespace lockstep
