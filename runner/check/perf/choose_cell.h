// Selects the one cell of a case's matrix that `lockstep gate` or `lockstep profile` measures.
#pragma once

#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// The user's command-line options. An omitted flag is empty.
struct CellChoice {
  std::string file;
  std::vector<std::string> overrides;
  std::vector<std::string> only;
  std::string patch;
  std::string baseline;
  // True keeps the matrix's layouts. False puts every cell on one rank.
  bool has_layout = false;
};

struct ChosenCell {
  // The case defines both patches, even if the matrix in its file does not list them.
  Case test_case;
  // Its patch is the candidate, or the baseline if no candidate was given.
  Cell cell;
  std::string baseline;
  // The number of cells that matched. `cell` is the first of them.
  size_t among = 1;
};

// Throws InputError.
ChosenCell choose_cell(const CellChoice& choice);

}  // namespace lockstep
