#include "judge/jitter_need.h"

#include <algorithm>
#include "compare/rules.h"
#include "compare/step_index.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

bool is_far(const Array& rounded, const Array& wide, DType dtype, bool is_step_input) {
  const Tolerance tolerance = tolerance_for({}, dtype, rounded.dtype());
  const double error = measure(rounded, rounded, wide, tolerance, {.with_median = false}).reference_error;
  // Both limits leave a margin for padding, which only the variants' comparisons leave out.
  return !(error <= (is_half(dtype) ? large_rounding_error(tolerance) / (is_step_input ? 2 : 1)
                                    : tolerance.inconclusive_above / 2));
}

bool oracle_falls_short(StoredTaps& reference, StoredTaps& oracle, int64_t samples, DType dtype,
                        RunNotes& notes) {
  const StepIndex steps(reference.notes().steps, reference.order());
  bool falls_short = false;
  for (int64_t sample = 0; sample < samples; ++sample) {
    for (const std::string& tap : reference.order()) {
      const std::optional<Array> rounded = reference.tap(sample, tap);
      if (!rounded) continue;
      const std::optional<Array> wide = oracle.tap(sample, tap);
      const bool fits = wide && wide->shape() == rounded->shape() &&
                        is_complex(wide->dtype()) == is_complex(rounded->dtype());
      if (!fits || (epsilon_of(rounded->dtype()) == 0 && !same_bits(*wide, *rounded))) {
        // No tap follows from an output.
        if (is_output(tap) && fits) continue;
        // A module that only the reference calls may be part of a half-precision path.
        if (wide) notes.oracle_departs.try_emplace(sample, tap);
        falls_short = true;
      } else if (!falls_short && epsilon_of(rounded->dtype()) > 0) {
        falls_short = is_far(*rounded, *wide, dtype, steps.is_input(tap));
      }
    }
  }
  return falls_short;
}

}  // namespace

void note_other_choices(const StoredTaps& reference, const RunNotes& oracle, RunNotes& notes) {
  const std::vector<std::string>& order = reference.order();
  for (const auto& [sample, theirs] : oracle.choices) {
    const auto other = std::ranges::mismatch(theirs, notes.choices[sample], {}, &RunNotes::Choice::second,
                                             &RunNotes::Choice::second)
                           .in1;
    if (other == theirs.end()) continue;
    auto next = std::ranges::find(order, other->first);
    next = next == order.end() ? order.begin() : next + 1;
    if (next != order.end()) notes.oracle_departs[sample] = *next;
  }
  notes.choices.clear();
}

std::optional<RunNotes> jitter_need(StoredTaps& reference, StoredTaps* oracle, int64_t samples, DType dtype) {
  RunNotes notes;
  if (oracle == nullptr || oracle_falls_short(reference, *oracle, samples, dtype, notes)) return notes;
  // Only a run of the reference can tell whether the oracle made the same choices.
  if (!oracle->notes().choices.empty()) return notes;
  WarmUpTaps rounded(reference);
  WarmUpTaps wide(*oracle);
  RunNotes unused;
  return oracle_falls_short(rounded, wide, samples, dtype, unused) ? std::optional(notes) : std::nullopt;
}

}  // namespace lockstep
