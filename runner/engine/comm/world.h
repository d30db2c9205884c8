#pragma once

#include <memory>
#include <set>
#include <string>

#include "comm/run_group.h"

namespace lockstep {

// MPI's lifetime and all the ranks of a launch. A process has one. Its waits sleep, so idle ranks
// leave their cores to busy ones.
class World {
 public:
  World();
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank() const;
  int size() const;
  // Among the ranks of this host.
  int local_rank() const;
  int local_size() const;
  static std::string host();
  static std::string library_version();

  // Waits until ranks `first` to `first + count - 1`, this one among them, have all asked for their team.
  RunGroup& team(int first, int count);

  // The ranks that this one can share out work with by claim(), itself among them: those of its host.
  const std::set<int>& neighbours() const;
  // True for the first of them to ask. Each asks for 0, 1, 2 and so on, in that order.
  bool claim(uint64_t number);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
