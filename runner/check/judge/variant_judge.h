#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>

#include "compare/comparison.h"
#include "judge/stored_runs.h"
#include "plan/plan.h"

namespace lockstep {

// A variant's comparison, with its reference and oracle open.
class VariantJudge {
 public:
  // `are_temporary` is the permit's word on those two files.
  VariantJudge(const Plan& plan, const Run& run, const std::filesystem::path& run_folder, StoredRuns& stored,
               bool are_temporary);

  Comparison& comparison() { return comparison_; }
  StoredTaps& reference() { return *reference_; }
  // Whether a tap that the comparison has taken may turn out to be the first divergence. Ask for each in
  // turn.
  bool may_diverge_first(const std::string& tap, Range samples, bool is_inferred);

 private:
  std::shared_ptr<StoredTaps> reference_;
  std::shared_ptr<StoredTaps> oracle_;
  Comparison comparison_;
  // Places in the order of taps.
  ptrdiff_t first_ = PTRDIFF_MAX;
  ptrdiff_t first_known_ = PTRDIFF_MAX;
};

}  // namespace lockstep
