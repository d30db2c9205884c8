#pragma once

// Support for `mpirun lockstep ...` and `srun lockstep ...`. The process of rank 0 runs the command and
// starts its own lockstep-rank. Every other process turns into a lockstep-rank that waits for rank 0.

namespace lockstep {

// Replaces this process, which is not rank 0, with a waiting lockstep-rank.
[[noreturn]] void join_outer_launch();

// Makes the waiting ranks exit if rank 0 never gives them work, for example after bad input. It does nothing
// without an outer launcher.
class OuterRanks {
 public:
  // Throws InputError if the ranks cannot form one MPI job.
  OuterRanks();
  ~OuterRanks();
  OuterRanks(const OuterRanks&) = delete;
  OuterRanks& operator=(const OuterRanks&) = delete;

  // Call this once rank 0's lockstep-rank has been started.
  void mark_used() { are_waiting_ = false; }

 private:
  bool are_waiting_ = false;
};

}  // namespace lockstep
