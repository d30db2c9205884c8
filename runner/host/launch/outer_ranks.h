#pragma once

namespace lockstep {

// Under mpirun or srun, turns any `lockstep` but rank 0's into a rank that waits for its job.
[[noreturn]] void join_outer_launch();

// Rank 0's duty to those ranks: if it never gives them a job, as after bad input, it sends them home.
// It does nothing where there is no outer launcher.
class OuterRanks {
 public:
  // Throws InputError if the ranks can't form one MPI job.
  OuterRanks();
  ~OuterRanks();
  OuterRanks(const OuterRanks&) = delete;
  OuterRanks& operator=(const OuterRanks&) = delete;

  void mark_used() { are_waiting_ = false; }

 private:
  bool are_waiting_ = false;
};

}  // namespace lockstep
