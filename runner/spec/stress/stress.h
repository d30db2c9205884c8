#pragma once

// --stress: adds presets to a case that vary its sizes, padding lengths and values.

#include <set>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

struct StressedCase {
  Case test_case;
  // How many of the requested variations the case has.
  int variations = 0;
  // Text for the user: what each variation changes, and what was not varied and why.
  std::string summary;
};

// Returns the labels (see cases/preset_name.h) of the variations of `--stress count`, and any label in the
// `only` globs. An id therefore reruns its variation without --stress.
std::set<std::string> wanted_variations(int count, const std::vector<std::string>& only);

// Adds the variations with these labels to a valid case, as presets. Those of sizes cycle through the
// case's own presets, and each depends only on the case and its label. Throws InputError if the case grows
// past a limit.
StressedCase stress_case(const Case& test_case, const std::set<std::string>& wanted);

}  // namespace lockstep
