#pragma once

// --stress: adds presets to a case that vary its sizes and padding lengths.

#include <set>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

struct StressedCase {
  Case test_case;
  // How many of the requested variations the case has.
  int variations = 0;
  // Text for the user: each variation's dims, and which dims were not varied and why.
  std::string summary;
};

// Returns the numbers from 1 to `count`, and any variation number in the `only` globs. An id therefore reruns
// its variation without --stress.
std::set<int> wanted_variations(int count, const std::vector<std::string>& only);

// Adds the variations with these numbers to a valid case, as presets. Successive variations cycle through the
// case's own presets, and each depends only on the case and its number. Throws InputError if the case grows
// past a limit.
StressedCase stress_case(const Case& test_case, const std::set<int>& wanted);

}  // namespace lockstep
