#pragma once

#include <chrono>

namespace lockstep {

// For as long as one lives, this rank counts as waiting for others. Only the thread that calls MPI makes
// them.
class Waiting {
 public:
  Waiting() = default;
  ~Waiting() { total() += Clock::now() - began_; }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;

  // Since the process began.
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
