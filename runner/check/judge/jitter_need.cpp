#include "judge/jitter_need.h"

#include "compare/measure.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

bool oracle_falls_short(StoredTaps& reference, StoredTaps& oracle, int64_t samples, DType dtype,
                        RunNotes& notes) {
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
        const Tolerance tolerance = tolerance_for({}, dtype, rounded->dtype());
        const double error =
            measure(*rounded, *rounded, wide, tolerance, {.with_median = false}).reference_error;
        // The margin is for padding, which the variants' comparisons leave out and this one does not.
        falls_short = !(error <= tolerance.inconclusive_above / 2);
      }
    }
  }
  return falls_short;
}

}  // namespace

std::optional<RunNotes> jitter_need(StoredTaps& reference, StoredTaps* oracle, int64_t samples, DType dtype) {
  RunNotes notes;
  if (oracle == nullptr || oracle_falls_short(reference, *oracle, samples, dtype, notes)) return notes;
  WarmUpTaps rounded(reference);
  WarmUpTaps wide(*oracle);
  RunNotes unused;
  return oracle_falls_short(rounded, wide, samples, dtype, unused) ? std::optional(notes) : std::nullopt;
}

}  // namespace lockstep
