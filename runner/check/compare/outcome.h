#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/failure_cause.h"
#include "core/json.h"

namespace lockstep {

// The first tap and sample at which a variant differs from the reference.
struct Divergence {
  std::string tap;
  int64_t sample = 0;
  // Numbered within the combination, not within the MPI job.
  std::vector<int> ranks;
  // Each is absent if it is infinite or cannot be measured (a wrong shape, no oracle).
  std::optional<double> noise_ratio;
  std::optional<double> relative_error;
  // For display: "noise ratio 8.1e+04 is over the limit of 10".
  std::string detail;
};

// How one run ended and what it measured. Twins and `expect` are applied later, by the verdict.
struct Outcome {
  enum class End : uint8_t { finished, error, crashed, timeout, not_run };

  End end = End::not_run;
  std::string reason;  // Why the run did not finish.
  double seconds = 0;

  // Unless noted otherwise, the remaining fields are set only for a variant that finished.
  int64_t compared = 0;
  std::vector<std::string> unaligned;
  std::vector<std::string> missing;
  std::vector<std::string> inconclusive;
  std::optional<Divergence> divergence;
  // The largest finite noise ratio of any compared tap.
  std::optional<double> noise_ratio;
  // Why a pass would be meaningless (no collective ran, the patch changed nothing), or "".
  std::string untested;
  // Globs of `taps`, `placements` and `check.ignore` that matched no module in this run.
  std::vector<std::string> unmatched_globs;
  // The compared taps whose placement was inferred, keyed by the description of that placement.
  std::map<std::string, std::vector<std::string>> inferred;
  // The interpreter, packages and stand-ins of any finished run of a Python model.
  Json python;
  // Set if the run ended in an error.
  FailureCause cause = FailureCause::other;

  static Outcome ended(End end, std::string reason);
};

Json to_json(const Outcome& outcome);
Outcome outcome_from_json(const Json& json);

}  // namespace lockstep
