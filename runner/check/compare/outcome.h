#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/failure_cause.h"
#include "core/json.h"

namespace lockstep {

struct Divergence {
  std::string tap;
  int64_t sample = 0;
  // Counted within the combination's own ranks.
  std::vector<int> ranks;
  // Absent where it can't be measured (a wrong shape, no oracle) or is infinite.
  std::optional<double> noise_ratio;
  std::optional<double> relative_error;
  // How far off it is, in words: "noise ratio 8.1e+04 is over the limit of 10".
  std::string detail;
};

// How one run ended and what it measured. It knows nothing of twins or of `expect`.
struct Outcome {
  enum class End : uint8_t { finished, error, crashed, timeout, not_run };

  End end = End::not_run;
  // Why it did not finish.
  std::string reason;
  double seconds = 0;

  // The rest is for a variant that finished.
  int64_t compared = 0;
  std::vector<std::string> unaligned;
  std::vector<std::string> missing;
  std::vector<std::string> inconclusive;
  std::optional<Divergence> divergence;
  // The largest finite noise ratio of any compared tap.
  std::optional<double> noise_ratio;
  // Why agreement would prove nothing (no collective ran, the patch changed nothing), or "".
  std::string untested;
  // Globs of `taps`, `placements` and `check.ignore` that matched no module in this run.
  std::vector<std::string> unmatched_globs;
  // The compared taps whose placement was inferred, by what was inferred.
  std::map<std::string, std::vector<std::string>> inferred;
  // For any run of a Python model that finished: its interpreter, packages and stand-ins.
  Json python;
  // For a run that ended in an error.
  FailureCause cause = FailureCause::other;

  static Outcome ended(End end, std::string reason);
};

Json to_json(const Outcome& outcome);
Outcome outcome_from_json(const Json& json);

}  // namespace lockstep
