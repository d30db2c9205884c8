#pragma once

#include <optional>

#include "compare/stored_taps.h"

namespace lockstep {

// Decides whether a reference needs a jitter run: it does if its oracle, which may be null, cannot measure
// the noise of some tap. Then this returns the notes for that run. `dtype` is the one that the reference
// computes in.
std::optional<RunNotes> jitter_need(StoredTaps& reference, StoredTaps* oracle, int64_t samples, DType dtype);

// Compares the choices in the `notes` of a jitter run with the oracle's, and notes where they first differ.
void note_other_choices(const StoredTaps& reference, const RunNotes& oracle, RunNotes& notes);

}  // namespace lockstep
