#pragma once

#include <set>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

struct StressedCase {
  Case test_case;
  // How many of the variations that were asked for it has.
  int variations = 0;
  // For the user: each variation's dims, and what was left alone and why.
  std::string account;
};

// 1 to `count`, and those that globs of ids name, so that an id reruns its variation by itself.
std::set<int> wanted_variations(int count, const std::vector<std::string>& only);

// Adds the numbered variations of a sound case as presets. They take its own presets in turn, and each
// depends on the case and its number alone. Throws InputError if the case grows past a limit.
StressedCase stress_case(const Case& test_case, const std::set<int>& wanted);

}  // namespace lockstep
