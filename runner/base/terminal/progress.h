#pragma once

#include <chrono>
#include <cstdio>
#include <optional>
#include <string>

namespace lockstep {

// Shows progress on stderr: a bar on a terminal, or an occasional plain line in a log.
class Progress {
 public:
  explicit Progress(size_t total);
  // Erases the bar.
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void update(size_t done);
  // Prints a permanent line above the bar.
  void note(const std::string& line);

 private:
  using Clock = std::chrono::steady_clock;
  struct Snapshot {
    size_t done = 0;
    Clock::time_point time = Clock::now();
  };

  std::string counts(const Snapshot& now) const;
  void erase_bar();

  size_t total_;
  bool on_terminal_;
  std::optional<Snapshot> start_;
  // The time estimate starts here, so that it excludes start-up and the work of a resumed run.
  std::optional<Snapshot> first_step_;
  Snapshot logged_;
  std::string bar_;
};

}  // namespace lockstep
