#pragma once

#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// What the user gave to say what is measured. A flag that was not given is "".
struct CellChoice {
  std::string file;
  std::vector<std::string> overrides;
  std::vector<std::string> only;
  std::string patch;
  std::string baseline;
  // Whether the matrix's layouts count, or else every cell is on one rank.
  bool has_layout = false;
};

struct ChosenCell {
  // It has both patches, whether or not its file's matrix lists them.
  Case test_case;
  // With the candidate's patch, or else the baseline's.
  Cell cell;
  std::string baseline;
  // How many cells it is the first of.
  size_t among = 1;
};

// Throws InputError.
ChosenCell choose_cell(const CellChoice& choice);

}  // namespace lockstep
