#pragma once

// Adds a stress variation to a case by editing its YAML tree and loading the result.

#include <string>
#include <vector>

#include "cases/case.h"
#include "stress/plain_sizes.h"

namespace lockstep {

// Returns the unnamed axes of the inputs that have a batch axis.
std::vector<UnnamedAxis> unnamed_axes(const Preset& preset);

// One of a case's presets with other sizes, lengths or values.
struct Variation {
  std::string name;
  std::string base;
  // These replace the preset's dims, unnamed axes or plain sizes of the same names.
  std::vector<Dim> dims;
  // Keys for the preset's `stress`.
  Json stress = Json::object();
};

// Returns the case with each variation added to its matrix as a preset. A selector that names a variation's
// base preset also matches the variation. Throws InputError if the result is invalid.
Case with_variations(const Case& test_case, const std::vector<Variation>& variations);

// True if the case with this variation passes every check that is made before a run.
bool is_valid_variation(const Case& test_case, const Variation& variation);

}  // namespace lockstep
