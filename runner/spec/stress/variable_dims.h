#pragma once

// Decides which dims of a case --stress may vary.

#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// A dim that --stress may vary, and its allowed values.
struct VariableDim {
  // The original dim in the preset.
  Dim dim;
  // Allowed sizes are the multiples of `step` from `min_size` to `max_size`.
  int64_t step = 1;
  int64_t min_size = 1;
  int64_t max_size = 1;
  // Allowed lengths are multiples of this. 0 if the dim must not be padded.
  int64_t length_step = 0;

  bool resizes() const { return min_size < max_size; }
};

struct VariableDims {
  std::vector<VariableDim> dims;
  // Why the others are not varied, such as "the size of text: 'ids' holds values for this size".
  std::vector<std::string> fixed_notes;
};

// Returns the numbers of shards that the case's layouts split tokens into, ascending. Returns {2} if no
// layout splits them.
std::vector<int64_t> token_splits(const Case& test_case);

// Finds the dims of a preset that can vary while the inputs stay consistent. For a built-in model, the family
// checks each candidate. A Python model can't be checked before it runs, so a dim that looks constrained is
// not varied.
VariableDims find_variable_dims(const Case& test_case, const std::string& preset);
// Likewise, for the sizes that a Python model's preset writes as numbers. Finds none for a built-in family,
// whose unnamed axes find_variable_dims() covers.
VariableDims find_variable_numbers(const Case& test_case, const std::string& preset);

}  // namespace lockstep
