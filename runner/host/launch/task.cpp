#include "launch/task.h"

#include <chrono>
#include <system_error>
#include <thread>

#include "core/format.h"
#include "launch/launch_failure.h"
#include "launch/memory_log.h"
#include "os/file_io.h"
#include "os/log_limit.h"
#include "os/stop_request.h"

namespace lockstep {
namespace {

// After a rank's death, the launcher normally prints its own report and exits, but it may hang.
std::string end_after_death(Launch& launch) {
  launch.close(std::chrono::seconds(2));
  while (!launch.try_reap()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  launch.poll();
  return describe_death(launch.state());
}

// Returns true if a new step has begun.
bool collect_events(Launch& launch, TaskOutcome& outcome) {
  bool is_new_step = false;
  for (Event& event : launch.poll()) {
    if (const auto* result = std::get_if<event::Result>(&event)) outcome.result = result->value;
    if (const auto* step = std::get_if<event::Step>(&event)) {
      outcome.step = *step;
      is_new_step = true;
    }
    outcome.events.push_back(std::move(event));
  }
  return is_new_step;
}

// Collects events until the launch ends or must be ended. Returns why, or "" if it succeeded.
std::string follow_task(const Task& task, Launch& launch, const StopRequest& stop, TaskOutcome& outcome) {
  for (double step_began = 0;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    if (collect_events(launch, outcome)) step_began = launch.now();
    if (launch.exit_code() == 0) return outcome.result ? "" : "the ranks left before they were done";
    if (launch.exit_code()) return launch.describe_exit();
    if (launch.state().first_death()) return end_after_death(launch);
    if (!task.journals.empty()) limit_log(launch.log());
    if (std::string reason = stop.reason(); !reason.empty()) return reason;
    const double timeout = outcome.step.is_loading ? task.load_timeout : task.step_timeout;
    if (launch.now() - step_began > timeout) return "timed out after " + duration_text(timeout);
  }
}

}  // namespace

TaskOutcome run_task(const Task& task, OuterRanks& outer_ranks) {
  const StopRequest stop(std::nullopt);
  const MemoryLog memory_log;
  const std::filesystem::path log = memory_log.path();
  const Environment environment = current_environment();
  const Lane lane = find_lanes(task.launcher, task.ranks, task.ranks, environment).front();
  const Command command = launch_command(task.launcher, task.ranks, {rank_program(), task.command.encode()},
                                         environment, lane.nodes);

  TaskOutcome outcome;
  try {
    // NFS clients are slow to notice a new file, so the journals are created first.
    for (const std::filesystem::path& journal : task.journals) append_to_file(journal, "");
    Launch launch({.ranks = task.ranks}, command, task.journals.empty() ? std::vector{log} : task.journals,
                  log);
    outer_ranks.mark_used();
    outcome.error = follow_task(task, launch, stop, outcome);
    // A rank's own report is more specific than an exit code or a timeout.
    if (const std::optional<event::Failed>& failure = launch.state().failure()) {
      outcome.error = failure->reason;
      outcome.diagnostics = failure->diagnostics;
    } else if (launch.state().first_death()) {
      outcome.error = describe_death(launch.state());
    }
  } catch (const std::system_error& error) {
    outcome.error = error.what();
  }
  outcome.output = read_file(log);
  return outcome;
}

}  // namespace lockstep
