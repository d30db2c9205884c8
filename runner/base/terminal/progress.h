#pragma once

#include <chrono>
#include <cstdio>
#include <optional>
#include <string>

namespace lockstep {

// Progress on stderr: a bar that redraws itself on a terminal, and now and then a plain line in a log.
class Progress {
 public:
  explicit Progress(size_t total);
  // Takes the bar off the screen.
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void update(size_t done);
  // A line that stays.
  void note(const std::string& line);

 private:
  using Clock = std::chrono::steady_clock;
  struct Mark {
    size_t done = 0;
    Clock::time_point time = Clock::now();
  };

  std::string counts(const Mark& now) const;
  void erase_bar();

  size_t total_;
  bool on_terminal_;
  std::optional<Mark> began_;
  // The pace is taken from here, which leaves out start-up and what an earlier run did.
  std::optional<Mark> first_step_;
  Mark logged_;
  std::string bar_;
};

}  // namespace lockstep
