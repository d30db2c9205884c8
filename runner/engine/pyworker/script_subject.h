#pragma once

#include <memory>

#include "compare/stored_taps.h"
#include "pyworker/requests.h"

namespace lockstep {

// Returns a subject that runs the case's command from start to end for each forward, which is collective.
// `reference` has the notes of the reference, or none in its own first run. The references must outlive it.
std::unique_ptr<Subject> make_script_subject(const Case& test_case, const Cell& cell, Precision precision,
                                             RunGroup& group, WorkerDevice device, const RunNotes& reference);

}  // namespace lockstep
