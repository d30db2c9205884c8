#pragma once

#include <optional>
#include <string>

#include "cases/source.h"

namespace lockstep {

struct TextFault {
  Mark at;
  std::string message;
};

// Finds what must not reach yaml-cpp, from `start` on. It misreads lines that are indented with anything but
// spaces, and holds every token of a run of opening brackets before it reports the first.
std::optional<TextFault> screen_yaml(const Mark& start);

std::string nesting_message();

}  // namespace lockstep
