// All the MPI ranks of a launch.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "comm/run_group.h"

namespace lockstep {

// Initialises and finalises MPI, so create one per process. Its waits sleep, so idle ranks free their cores.
class World {
 public:
  World();
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank() const;
  int size() const;
  // The rank and the rank count on this host.
  int local_rank() const;
  int local_size() const;
  // The process ids of the ranks on this host.
  const std::vector<int>& local_processes() const;
  static std::string host();
  static std::string library_version();

  // Returns the group of ranks `first` to `first + count - 1`, which must include the caller. Blocks until
  // all of them have called it.
  RunGroup& group(int first, int count);
  // The 0.1 name of group().
  RunGroup& team(int first, int count) { return group(first, count); }

  // The ranks that compete with this one in claim(), itself included. They are the ranks of its host.
  const std::set<int>& neighbours() const;
  // Claims a work item: true for the first neighbour to ask. Each rank must ask for 0, 1, 2, … in order.
  bool claim(uint64_t number);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
