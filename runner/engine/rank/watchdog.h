#pragma once

#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

namespace lockstep {

// A thread that records this rank's position when a run times out. Only the supervisor stops the run.
class Watchdog {
 public:
  Watchdog(std::filesystem::path journal, int rank);

  // Replaces any earlier deadline.
  void arm(const std::string& run, double seconds);
  void disarm();

 private:
  void watch(const std::stop_token& stop);
  void report(const std::string& run) const;

  std::filesystem::path journal_;
  int rank_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::string run_;
  std::optional<std::chrono::steady_clock::time_point> deadline_;
  std::jthread thread_;
};

}  // namespace lockstep
