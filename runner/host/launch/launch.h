#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "launch/launch_state.h"
#include "os/process.h"
#include "results/run_folder.h"

namespace lockstep {

// One launcher and its ranks, from their start until they are gone. Other launches need watching too, so
// only the destructor waits.
class Launch {
 public:
  // The job must have been written. The launcher's output is added to `log`.
  Launch(const Job& job, const Command& command, const RunFolder& folder, std::filesystem::path log);

  const LaunchState& state() const { return state_; }
  // Seconds since the start.
  double now() const;

  // Brings the state up to date, and returns the new events that count.
  std::vector<Event> follow();
  // The launcher's, if it had exited before the last follow().
  std::optional<int> exit_code() const { return exit_code_; }
  // Whether the job is done or something is wrong.
  bool has_come_to_an_end() const;
  // "the launcher exited with status 1", and the end of its log.
  std::string describe_exit() const;

  // Journals that the supervisor has drawn its conclusions, and gives the ranks a while to leave.
  void close(std::chrono::seconds patience);
  bool is_closed() const { return leave_by_.has_value(); }
  // After close(): ends ranks that have outstayed their time, and says whether they are gone.
  bool is_gone();

 private:
  const RunPaths& paths_;
  LaunchState state_;
  JournalReader journals_;
  std::filesystem::path log_;
  uint64_t log_start_;
  Process process_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  std::optional<int> exit_code_;
  std::optional<double> leave_by_;
};

}  // namespace lockstep
