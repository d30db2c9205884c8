// Measures how long this rank waits for other ranks.
#pragma once

#include <chrono>

namespace lockstep {

// A scoped timer: its lifetime counts as waiting time. Use it only on the thread that calls MPI.
class Waiting {
 public:
  Waiting() = default;
  ~Waiting() { total() += Clock::now() - began_; }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;

  // The total waiting time since the process started.
  static double seconds() { return std::chrono::duration<double>(total()).count(); }

 private:
  using Clock = std::chrono::steady_clock;

  static Clock::duration& total() {
    static Clock::duration waited{};
    return waited;
  }

  Clock::time_point began_ = Clock::now();
};

}  // namespace lockstep
