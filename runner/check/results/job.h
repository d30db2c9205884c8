#pragma once

#include <string>
#include <vector>

#include "results/run_paths.h"

namespace lockstep {

// A run and the ranks that it takes.
struct Slot {
  std::string run;
  int first_rank = 0;
  int ranks = 1;
  // In seconds: for building the model, and then for all its forwards.
  double load_limit = 0;
  double forward_limit = 0;

  bool has(int rank) const { return first_rank <= rank && rank < first_rank + ranks; }
  bool operator==(const Slot&) const = default;
};

// The work of one launch.
struct Job {
  // Which launch of its run folder this is.
  int number = 1;
  int ranks = 1;
  std::string device = "auto";
  // Names of the run folder's resolved cases.
  std::vector<std::string> cases;
  // Every rank takes its slots in this order, so no two wait for each other. A reference or an oracle
  // that is not among them finished in an earlier launch.
  std::vector<Slot> slots;
  // Launches may run side by side. Slots and journals count ranks from 0; logs and messages, from here.
  int first_rank = 0;
  // Whether a run of one rank goes to whichever rank of its slot's host is free first.
  bool lets_ranks_help = false;
};

// Also makes the launch's empty journals: NFS clients are slow to notice a new file.
void write_job(const RunPaths& paths, const Job& job);
// Throws InputError.
Job read_job(const RunPaths& paths, int number);

// The supervisor's journal, then each rank's.
std::vector<std::filesystem::path> journals_of(const RunPaths& paths, const Job& job);

}  // namespace lockstep
