#include "launch/launch.h"

#include <fmt/format.h>

#include <utility>

namespace lockstep {

Launch::Launch(Job job, const Command& command, const std::vector<std::filesystem::path>& journals,
               std::filesystem::path log, int lock)
    : state_(std::move(job)),
      journals_(journals),
      log_(std::move(log)),
      log_start_(std::filesystem::exists(log_) ? std::filesystem::file_size(log_) : 0),
      process_(command, log_, lock) {}

double Launch::now() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
}

std::vector<Event> Launch::poll() {
  // The exit code comes first, so that every event written before the exit is read below.
  exit_code_ = process_.exit_code();
  std::vector<Event> accepted;
  for (Event& event : journals_.read_new()) {
    if (state_.apply(event, now())) accepted.push_back(std::move(event));
  }
  return accepted;
}

std::string Launch::describe_exit() const {
  return fmt::format("the launcher exited with status {}", exit_code_.value_or(0));
}

}  // namespace lockstep
