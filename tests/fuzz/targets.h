#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::fuzz {

// A fuzz target: a parser, with checks of the properties that it must have for any input.
struct Target {
  std::string name;
  // Returns true if the parser accepted the bytes, and false if it rejected them with a proper error. Any
  // other result aborts or throws.
  bool (*read)(std::string_view bytes);
  // Inputs that the parser must accept.
  std::vector<std::string> seeds;
  // Inputs that the parser must reject: regression cases, and cases that mutation is unlikely to find.
  std::vector<std::string> invalid_inputs;
};

std::vector<Target> targets();

// Tokens for mutations to insert.
const std::vector<std::string>& dictionary();

}  // namespace lockstep::fuzz
