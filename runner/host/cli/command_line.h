#pragma once

namespace lockstep {

// Parses the arguments, runs the command that they name, reports any failure, and gives the exit code.
int run_command_line(int argc, const char* const* argv);

}  // namespace lockstep
