#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace lockstep {

// From its construction on, SIGTERM, SIGINT, SIGUSR1 and SIGHUP ask the run to stop instead of ending
// the process.
class StopRequest {
 public:
  // `time_limit` is in seconds from now.
  explicit StopRequest(std::optional<double> time_limit);

  // Why the run should stop, or "".
  std::string reason() const;
  // The same, but waits up to `patience` for a reason.
  std::string await(std::chrono::milliseconds patience) const;

 private:
  std::optional<double> time_limit_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

// "SIGKILL", or "signal 42" for one without a name.
std::string signal_name(int signal);

}  // namespace lockstep
