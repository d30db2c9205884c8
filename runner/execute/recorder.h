#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "compare/align.h"
#include "compare/outcome.h"
#include "execute/stored_runs.h"
#include "plan/plan.h"
#include "store/permit.h"
#include "subjects/inputs.h"

namespace lockstep {

// What rank 0 does with a run's taps: it stores them, and compares them if the run is a variant.
class Recorder {
 public:
  virtual ~Recorder() = default;

  // The inputs of one sample, as the reference gets them.
  virtual void add_inputs(const Batch& sample) = 0;
  virtual void add_tap(const std::vector<RankPiece>& pieces) = 0;
  // Puts the run's file in place.
  virtual Outcome finish() = 0;
};

// `own` is the case as the run sees it, and `padding` has a reference's trimmed taps.
std::unique_ptr<Recorder> make_recorder(const Plan& plan, const Case& own, const Run& run,
                                        const Permit& permit, PaddingFinder padding,
                                        const std::filesystem::path& run_folder, StoredRuns& stored);

}  // namespace lockstep
