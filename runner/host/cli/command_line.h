#pragma once

namespace lockstep {

// Parses the arguments, runs the command, prints any error, and returns the exit code.
int run_command_line(int argc, const char* const* argv);

}  // namespace lockstep
