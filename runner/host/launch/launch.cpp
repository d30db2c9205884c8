#include "launch/launch.h"

#include <fmt/format.h>

#include <utility>

#include "launch/crash_message.h"

namespace lockstep {

Launch::Launch(const Job& job, const Command& command, const RunFolder& folder, std::filesystem::path log)
    : paths_(folder.paths()),
      state_(job),
      journals_(journals_of(paths_, job)),
      log_(std::move(log)),
      log_start_(std::filesystem::exists(log_) ? std::filesystem::file_size(log_) : 0),
      process_(command, log_, folder.launch_lock()) {}

double Launch::now() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
}

std::vector<Event> Launch::follow() {
  // First, so that all that the ranks wrote before the launcher exited is read.
  exit_code_ = process_.exit_code();
  std::vector<Event> counting;
  for (Event& event : journals_.read_new()) {
    if (state_.apply(event, now())) counting.push_back(std::move(event));
  }
  return counting;
}

bool Launch::has_come_to_an_end() const {
  return exit_code_ || state_.is_complete() || state_.failure() || state_.first_death() ||
         state_.is_stalled(now()) || !state_.hangs(now()).empty();
}

std::string Launch::describe_exit() const {
  return fmt::format("the launcher exited with status {}{}", exit_code_.value_or(0),
                     log_excerpt(paths_, log_, log_start_));
}

void Launch::close(std::chrono::seconds patience) {
  append_event(paths_.supervisor_journal(state_.job().number), event::Closed{});
  leave_by_ = now() + static_cast<double>(patience.count());
}

bool Launch::is_gone() { return process_.exit_code() || (now() >= leave_by_ && process_.try_to_end()); }

}  // namespace lockstep
