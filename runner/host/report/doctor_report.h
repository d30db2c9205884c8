#pragma once

// The output of `lockstep doctor`.

#include <string>

#include "core/json.h"
#include "launch/task.h"

namespace lockstep {

// Returns the document that --json prints.
Json diagnose(const Task& task, const TaskOutcome& outcome);
// Formats that document as tables.
std::string diagnosis_text(const Json& diagnosis);

}  // namespace lockstep
