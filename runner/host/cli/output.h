#pragma once

// Standard output. A failed write does not stop a command, which may still have reports to save. It is
// reported once, at the end.

#include <string_view>

namespace lockstep {

// Writes and flushes `text`.
void print_output(std::string_view text);
// Throws std::system_error if any output was lost, unless its reader had closed the pipe.
void check_output();

}  // namespace lockstep
