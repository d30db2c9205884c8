#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace lockstep {

// Detects that a run should stop gracefully, because of a signal or its time limit. Once this is constructed,
// SIGTERM, SIGINT, SIGUSR1 and SIGHUP no longer terminate the process.
class StopRequest {
 public:
  // `time_limit` is in seconds from now.
  explicit StopRequest(std::optional<double> time_limit);

  // Returns the reason to stop, or "" if there is none.
  std::string reason() const;
  // Like reason(), but waits up to `timeout` for one.
  std::string await(std::chrono::milliseconds timeout) const;

 private:
  std::optional<double> time_limit_;
  std::chrono::steady_clock::time_point start_time_ = std::chrono::steady_clock::now();
};

// "SIGKILL", or "signal 42" for one without a name.
std::string signal_name(int signal);

}  // namespace lockstep
