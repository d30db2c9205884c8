#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::fuzz {

// A parser, and the property that it must have whatever it is given.
struct Target {
  std::string name;
  // Whether the parser took the bytes. It aborts or throws if the parser neither took nor properly refused
  // them.
  bool (*read)(std::string_view bytes);
  // Inputs that it takes.
  std::vector<std::string> seeds;
  // Inputs that it must refuse. Each is of a kind that once broke it, or that would be slow to come upon.
  std::vector<std::string> traps;
};

std::vector<Target> targets();

// Pieces of the formats, for mutations to insert.
const std::vector<std::string>& dictionary();

}  // namespace lockstep::fuzz
