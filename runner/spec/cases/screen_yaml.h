#pragma once

// A check of a case's text that runs before yaml-cpp parses it.

#include <string>
#include <vector>

#include "cases/source.h"

namespace lockstep {

// Finds text from `start` on that yaml-cpp handles badly, and returns the first error of each kind.
// yaml-cpp misreads tabs, no-break spaces and Markdown code fences. It also buffers every token of a run of
// opening brackets before it reports the first, which can exhaust memory.
std::vector<Diagnostic> screen_yaml(const Mark& start);

// The error message for nesting deeper than limits::kNesting.
std::string nesting_message();

}  // namespace lockstep
