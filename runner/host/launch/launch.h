#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "launch/launch_state.h"
#include "os/process.h"

namespace lockstep {

// One launcher process (mpirun or srun) and the events of its ranks. Every command starts ranks through this
// class. The supervisor polls several launches at once, so only the destructor blocks: it ends the launcher.
class Launch {
 public:
  // Starts `command`, which inherits `lock` and appends its output to `log`. Throws std::system_error.
  Launch(Job job, const Command& command, const std::vector<std::filesystem::path>& journals,
         std::filesystem::path log, int lock = -1);

  const LaunchState& state() const { return state_; }
  // Seconds since the start.
  double now() const;

  // Reads new events, applies them to the state, and returns those that the state accepted.
  std::vector<Event> poll();
  // The launcher's exit code, if it had exited before the last poll().
  std::optional<int> exit_code() const { return exit_code_; }
  // Returns "the launcher exited with status 1".
  std::string describe_exit() const;
  // Earlier launches may share the log. This launch's output starts at byte log_start().
  const std::filesystem::path& log() const { return log_; }
  uint64_t log_start() const { return log_start_; }

  // Gives the ranks `timeout` to exit by themselves.
  void close(std::chrono::seconds timeout) { exit_deadline_ = now() + static_cast<double>(timeout.count()); }
  bool is_closed() const { return exit_deadline_.has_value(); }
  // After close(): terminates the launcher if the timeout has passed. Returns true once it has exited.
  bool try_reap() { return process_.exit_code() || (now() >= exit_deadline_ && process_.try_to_end()); }

 private:
  LaunchState state_;
  JournalReader journals_;
  std::filesystem::path log_;
  uint64_t log_start_;
  Process process_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  std::optional<int> exit_code_;
  std::optional<double> exit_deadline_;
};

}  // namespace lockstep
