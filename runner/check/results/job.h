#pragma once

// job.json, in which the supervisor tells the ranks of one launch which runs to execute.

#include <string>
#include <vector>

#include "results/reference_cache.h"
#include "results/run_paths.h"

namespace lockstep {

// A run and the ranks that execute it.
struct Slot {
  std::string run;
  int first_rank = 0;
  int ranks = 1;
  // Timeouts in seconds: for building the model, and for all its forward passes together.
  double load_limit = 0;
  double forward_limit = 0;

  bool has(int rank) const { return first_rank <= rank && rank < first_rank + ranks; }
};

struct Job {
  // The launch's number in its run folder.
  int number = 1;
  int ranks = 1;
  std::string device = "auto";
  // Names of the run folder's resolved cases.
  std::vector<std::string> cases;
  // Every rank executes its slots in this order, which prevents deadlock. A reference or an oracle that is
  // not listed finished in an earlier launch.
  std::vector<Slot> slots;
  // Launches may run in parallel. Slots and journals number ranks from 0; logs and messages add this offset.
  int first_rank = 0;
  // If true, a single-rank run goes to the first free rank on its slot's host.
  bool work_stealing = false;
  CacheOptions cache;
};

// Also creates the launch's empty journals, because NFS clients are slow to notice a new file.
void write_job(const RunPaths& paths, const Job& job);
// Throws InputError.
Job read_job(const RunPaths& paths, int number);

// The supervisor's journal, then each rank's.
std::vector<std::filesystem::path> journals_of(const RunPaths& paths, const Job& job);

}  // namespace lockstep
