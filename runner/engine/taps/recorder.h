#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "compare/outcome.h"
#include "inputs/inputs.h"
#include "judge/stored_runs.h"
#include "plan/plan.h"
#include "results/storage_quota.h"
#include "taps/announced_tap.h"

namespace lockstep {

// What a rank does with a run's taps. Together the ranks store them, and compare them if the run is a
// variant.
class Recorder {
 public:
  virtual ~Recorder() = default;

  // On rank 0: the inputs of one sample, as the reference gets them.
  virtual void add_inputs(const Batch& sample) = 0;
  // Collective.
  virtual void add_taps(std::vector<AnnouncedTap> taps) = 0;
  // Collective. The outcome is whole on rank 0.
  virtual Outcome finish() = 0;
  // On rank 0, which needs no other for it: puts the run's file in place.
  virtual void commit() = 0;
};

struct Recording {
  const Plan& plan;
  // The case as the run sees it.
  const Case& own;
  const Run& run;
  // Only rank 0's counts.
  const StorageQuota& permit;
  const std::filesystem::path& run_folder;
  StoredRuns& stored;
  RunGroup& team;
};

// Collective. `padding` has a reference's trimmed taps.
std::unique_ptr<Recorder> make_recorder(const Recording& recording, PaddingFinder padding);

// As assemble(), but it also refuses a tap that not all ranks of its forward gave.
Assembly assemble_forward(const std::vector<RankPiece>& pieces, const Layout& layout);

}  // namespace lockstep
