#pragma once

#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// A dim that may vary, and how.
struct Knob {
  // As the preset has it.
  Dim dim;
  // Its sizes are the multiples of `step` from `least` to `most`.
  int64_t step = 1;
  int64_t least = 1;
  int64_t most = 1;
  // Its lengths are multiples of this; 0 if it is not to be padded.
  int64_t length_step = 0;

  bool resizes() const { return least < most; }
};

struct Knobs {
  std::vector<Knob> free;
  // "the size of text: 'ids' holds values for this size".
  std::vector<std::string> left_alone;
};

// Into how many parts the case's layouts cut tokens, ascending. 2 if none does.
std::vector<int64_t> token_splits(const Case& test_case);

// What can vary in one preset so that the inputs still agree with each other. A built-in family is asked. Of
// a Python model only the case is known, so whatever looks tied is left alone.
Knobs knobs_of(const Case& test_case, const std::string& preset);

}  // namespace lockstep
