#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compare/loop_figures.h"
#include "core/failure_cause.h"
#include "core/json.h"
#include "core/tap_key.h"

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
  // The tap's key in its module's result, such as "logvar", or "".
  std::string key;
  // The largest relative error of this tap and of the outputs that diverge, in any sample. Absent if one of
  // them is infinite or cannot be measured.
  std::optional<double> largest_error;
  // True if the divergence is known to be rounding, although it shows in float32.
  bool is_rounding = false;
  // True if only the warm-up request diverged. Its tensors are not stored.
  bool is_in_warm_up = false;
  // The first tap of known placement that diverges, if any does, or else `tap`. It is not stored.
  std::string first_known_tap;
  // True for the gradient or the update of a parameter. `sample` is then the first of its batch.
  bool is_of_parameter = false;
  // Set for a tap inside the loop of a case with `steps`.
  std::optional<StepPlace> step;
  // True if the same request agrees in a fresh process. `changed_state` then has the buffers and attributes
  // that an earlier request changes.
  bool is_from_state = false;
  std::vector<std::string> changed_state;
  // The first tap that overflows or is NaN only in the variant. "" if there is none, or
  // if the reference's values there are too large for the variant's dtype.
  std::string not_finite_tap;
  // The mean difference in `tap` over the reference's mean magnitude. Unlike `relative_error`, it gives tiny
  // values no weight.
  std::optional<double> mean_error;

  void raise_largest_error(const Divergence& other) {
    largest_error =
        largest_error && other.largest_error ? std::max(largest_error, other.largest_error) : std::nullopt;
  }
  // For messages: "output[1] (logvar)", "transformer.blocks.0 (step 12)".
  std::string label() const {
    const std::string name = step ? step->label(tap) : tap;
    return key.empty() || !TapKey::parse(tap).index ? name : name + " (" + key + ")";
  }
};

// What a verdict rests on, besides the counts of taps.
struct Basis {
  // How many compared taps had their noise measured by the oracle, and by jitter. The rest had to be equal,
  // or were judged by `allclose`.
  int64_t by_oracle = 0;
  int64_t by_jitter = 0;
  // How many choices (argmax, top-k, rounding) differed from the reference's at a near tie, and were allowed.
  int64_t flipped = 0;
  // True if a warm-up request ran and was compared.
  bool warm_up = false;
  // What was not compared and is in no count of taps, each as a phrase: "output[text] (a str)".
  std::vector<std::string> left_out;
};

// These write and read a divergence's `step`, `branch`, `step_call` and `changed_state`.
void add_step_and_state(const Divergence& divergence, Json& json);
void read_step_and_state(const Json& json, Divergence& divergence);

Json to_json(const Basis& basis);
// Files of 0.1.0 have no basis, so null gives the default.
Basis basis_from_json(const Json& json);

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
  Basis basis;
  // Which weights differ from the reference's, for display, or "".
  std::string weights;
  // For a script: the taps that differ, or whose rows have moved, but after which the later taps agree.
  std::vector<std::string> excused;
  // Empty for a case without `steps`.
  std::vector<StepError> steps;
  std::optional<Approximation> approximation;
  // Where the ranks of a Python model or a script were when it hung or broke (results/hang.h), or null.
  Json hang;
  // True for a run that was taken from --cache.
  bool is_cached = false;

  static Outcome ended(End end, std::string reason);
};

Json to_json(const Outcome& outcome);
Outcome outcome_from_json(const Json& json);

}  // namespace lockstep
