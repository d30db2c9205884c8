#pragma once

// Adds what is known about a Python worker's death or error to the outcome of its run.

#include <filesystem>

#include "comm/run_group.h"
#include "compare/outcome.h"

namespace lockstep {

// Adds the message of the C++ exception that aborted the worker, if the rank's `log` has one in this run.
void add_abort_message(const std::filesystem::path& log, Outcome& outcome);

// Collective, once all ranks know of the failure. Returns describe_mismatch() of their workers' logs.
Json find_mismatch(RunGroup& group);
void add_mismatch(Json mismatch, Outcome& outcome);

}  // namespace lockstep
