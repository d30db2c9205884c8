#pragma once

#include <functional>
#include <memory>

#include "gradients/output_gradient.h"
#include "rank/backend.h"
#include "rank/step_source.h"
#include "results/interventions.h"
#include "taps/recorder.h"

// What the steps of one run on one rank have in common.
namespace lockstep {

// The result of a run's forwards. Only rank 0's is complete.
struct Executed {
  Outcome outcome;
  // Renames the run's finished file to its final path. The other ranks need not wait for that.
  std::function<void()> commit;
};

// What one rank runs of a batch. A batch may have too few samples for every rank. Under `fsdp` the others
// need the weights of such a rank, and in a backward its part in the all-reduce, so it repeats the first
// sample as a filler. Otherwise it gets no samples.
struct BatchShare {
  Range samples;
  bool is_filler = false;
};
BatchShare share_of_batch(const Layout& layout, int rank, Range samples, bool has_backward = false);

// A model that can be loaded any number of times, and the batches that it runs.
struct Model {
  const Case* test_case = nullptr;
  Cell cell;
  Precision precision;
  ModelBackend* backend = nullptr;
  // Null to run on the CPU.
  const Devices* gpus = nullptr;
  // For a script: the notes of its reference, as far as they are known.
  std::shared_ptr<RunNotes> reference_notes;
  // With `steps`. Null lets the loop run freely, as the stored reference's does.
  std::shared_ptr<StepSource> steps;
  bool is_variant = false;

  const Patch& patch() const { return test_case->patches.at(cell.patch); }

  // Collective. The previous subject must be destroyed first.
  std::unique_ptr<Subject> load(RunGroup& group) const;

  int64_t batch_count() const { return (samples_run(*test_case, cell) + cell.batch - 1) / cell.batch; }
  Range batch(int64_t index) const;
  Batch single_sample(Subject& subject, int64_t sample) const;
  // For a case with `backward`. `reference` is from the reference's notes.
  OutputGradients output_gradients(const BackwardNotes& reference, int rank, bool is_warm_up = false) const;
  // Runs the part of `samples` that belongs to `rank`. A warm-up request has the same shapes and other
  // values.
  ForwardReport forward(Subject& subject, int rank, Range samples, ForwardOptions options,
                        bool is_warm_up = false) const;
};

struct Execution {
  Recording recording;
  Model model;
  // The model of the run's reference.
  Model reference;
  const Interventions& interventions;
  // A group of only this rank, in which rank 0 can run the reference again.
  std::function<RunGroup&()> alone;
  // Starts the time limit for forwards. Call it once a model is built, and again before each further pass.
  std::function<void()> start_clock;

  RunGroup& group() const { return recording.group; }
  const Run& run() const { return recording.run; }
  Execution with_quota(const StorageQuota& quota) const {
    return {recording.with_quota(quota), model, reference, interventions, alone, start_clock};
  }
  // For ForwardOptions::trace.
  Json trace() const;
};

// Options for a backward from `gradients`, which must outlive them.
inline BackwardOptions backward_from(OutputGradients& gradients, bool is_tapped) {
  return {true, is_tapped, false, [&](const TapPiece& output) { return gradients.of(output); }};
}

// Selects the outputs and no other tap.
inline const TapSelection kOnlyOutputs{TapSelection::Kind::globs};

// These are collective.
bool on_any_rank(RunGroup& group, bool condition);
// Only rank 0 gets the result.
std::vector<Json> gather(RunGroup& group, const Json& own);
// Returns what `make` returns on rank 0.
Json from_first_rank(RunGroup& group, const std::function<Json()>& make);
// Runs a step that the run can do without. If a model fails in it on any rank, returns the reason on all.
std::optional<std::string> try_on_all_ranks(RunGroup& group, const std::function<void()>& step);

}  // namespace lockstep
