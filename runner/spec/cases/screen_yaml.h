#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cases/source.h"

namespace lockstep {

struct TextFault {
  Mark at;
  std::string message;
};

struct Screening {
  // The first of each kind.
  std::vector<TextFault> faults;
  // The text as it was probably meant, line for line, with tabs for what is unclear. Empty if there is none.
  std::string mended;
};

// Finds what must not reach yaml-cpp, from `start` on. It misreads lines that are indented with anything but
// spaces, and holds every token of a run of opening brackets before it reports the first.
Screening screen_yaml(const Mark& start);

// With the tabs in each line's indentation replaced by spaces, up to the next multiple of `width`.
std::string expand_indentation(std::string_view text, size_t width);

std::string nesting_message();

}  // namespace lockstep
