#pragma once

#include <functional>

#include "rank/execution.h"

namespace lockstep {

// The backward of a reference, an oracle or a jitter run, on one rank. It follows their forwards of single
// samples, and runs the batches of the variants that are compared with it.
//
// If every output is a stack of samples, a batch's gradient is the sum of its samples'. Each sample then runs
// alone, so that a backward which mixes samples up is found. A loss or a step needs the batch as a whole.
struct ReferenceBackward {
  const Model& model;
  RunGroup& group;
  BackwardBatch batch;
  // Takes each gradient and update. One that belongs to a whole batch is its first sample's.
  std::function<void(const TapPiece&)> keep;
  // If set, this run is the reference itself. It then fills in the notes, and hands over each weight once.
  std::function<void(const std::string&, const Array&)> keep_weight;
  // Called once a model is built.
  std::function<void()> start_clock;
  bool jitters = false;
  // True if a jittered forward must repeat the choices of a plain one.
  bool repeats_choices = false;
  // For ForwardOptions::trace.
  Json trace;

  // `notes.backward` must have the outputs. Its order is filled in.
  void run(RunNotes& notes) const;
};

}  // namespace lockstep
