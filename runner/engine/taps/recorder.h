#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "compare/outcome.h"
#include "inputs/inputs.h"
#include "judge/judge.h"
#include "judge/stored_runs.h"
#include "plan/plan.h"
#include "results/storage_quota.h"
#include "taps/announced_tap.h"

namespace lockstep {

// Moves a run's taps to the ranks that compare and store them. The comparing itself is in check/judge.
class Recorder {
 public:
  virtual ~Recorder() = default;

  // On rank 0: one sample's inputs, as the reference gets them.
  virtual void add_inputs(const Batch& sample) = 0;
  // Collective.
  virtual void add_taps(std::vector<AnnouncedTap> taps) = 0;
  // Collective. The outputs of the warm-up request.
  virtual void add_warm_up(const std::vector<AnnouncedTap>& taps) = 0;
  // Collective. Only rank 0's outcome has the measurements.
  virtual Outcome finish(const RunNotes& notes) = 0;
  // On rank 0 alone: renames the run's finished file to its final path.
  virtual void commit() = 0;

  // Collective, after a backward. Only rank 0 of a variant gets a Judge, which needs no other rank from then
  // on.
  virtual Judge* judge_for_parameters() { return nullptr; }
  // These serve the backward of a reference, on rank 0.
  virtual BackwardNotes describe_outputs() const { return {}; }
  virtual void add_weight(const std::string& /*name*/, const Array& /*values*/) {}
};

// The arguments of make_recorder().
struct Recording {
  const Plan& plan;
  // The run's case; for a reference with a `reference.model`, the result of reference_case().
  const Case& test_case;
  const Run& run;
  // Only rank 0's is used.
  const StorageQuota& quota;
  const std::filesystem::path& run_folder;
  StoredRuns& stored;
  RunGroup& group;

  Recording with_quota(const StorageQuota& other) const {
    return {plan, test_case, run, other, run_folder, stored, group};
  }
  // Opens the file of a run that this one depends on. Null if there is no such run, or if an oracle or a
  // jitter run has no file.
  std::shared_ptr<StoredTaps> open(std::optional<size_t> other) const;
};

// Collective. For a reference, `padding` is the result of probe_padding().
std::unique_ptr<Recorder> make_recorder(const Recording& recording, PaddingFinder padding,
                                        Judge::BatchReference batch_reference = {});

}  // namespace lockstep
