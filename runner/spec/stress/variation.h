#pragma once

#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// An axis of an input whose extent the case gives as a number.
struct BareAxis {
  std::string input;
  size_t axis = 0;
  int64_t size = 0;

  // What it goes by among a variation's dims: "hidden_states[2]".
  std::string name() const;
};

// Those of the inputs that have a batch axis.
std::vector<BareAxis> bare_axes(const Preset& preset);

// One of a case's presets with other sizes and lengths.
struct Variation {
  std::string name;
  std::string base;
  // They replace the preset's dims, or bare axes, of their names.
  std::vector<Dim> dims;
};

// The case with each variation as one more preset of its matrix. Selectors that name a variation's base match
// it too. Throws InputError if that is no valid case.
Case with_variations(const Case& test_case, const std::vector<Variation>& variations);

// Whether the case with this variation passes every check that is made before a run.
bool accepts(const Case& test_case, const Variation& variation);

}  // namespace lockstep
