#pragma once

#include <string>

#include "cli/case_options.h"

namespace lockstep {

// A flag that was not given is "".
struct RunOptions {
  // What the user calls lockstep.
  std::string program;
  CaseOptions cases;
  std::string out;
  std::string device = "auto";
  std::string launcher;
  std::string time_limit;
  bool resume = false;
  bool json = false;
};

// Runs a sweep, stores and prints its verdicts, and returns 0, 1 or 3. Throws InputError.
int run(const RunOptions& options);

}  // namespace lockstep
