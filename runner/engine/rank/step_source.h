#pragma once

#include <memory>

#include "compare/tolerance.h"
#include "inputs/subject.h"
#include "taps/recorder.h"

namespace lockstep {

// Gives the steps of a run's loop the reference's inputs, from its file. Every rank has one.
//
// A replacement must not hide a fault. So a variant's input is replaced only where it is about as close to
// the reference's as the oracle's or the jitter run's is. Beyond that it stays, and later taps show it too.
class StepSource {
 public:
  explicit StepSource(const Recording& recording);

  // The reference's RunNotes::steps.
  const Json& loop() const { return reference_->notes().steps; }
  // The result refers to this object.
  StepOptions options(StepOptions::Mode mode, bool is_warm_up);
  // Lets a jitter run choose StepOptions::overwrites. Its variants read that from its notes.
  void overwrite() { overwrites_ = true; }

 private:
  std::optional<StepOptions::Input> input(int64_t sample, const std::string& tap, StepOptions::Mode mode,
                                          bool is_warm_up) const;

  std::shared_ptr<StoredTaps> reference_;
  // The oracle and the jitter run, as far as they exist.
  std::vector<std::shared_ptr<StoredTaps>> noisy_;
  Check check_;
  DType reference_dtype_;
  DType variant_dtype_;
  bool overwrites_ = false;
};

// Adds one sample's ForwardReport::steps to the RunNotes::steps of a reference.
void merge_steps(const Json& found, Json& steps);
// Throws std::runtime_error if the reference's loop does not fit the case.
void check_steps_found(const StepsSpec& spec, const Json& steps);

}  // namespace lockstep
