// The settings that `lockstep gate` compares: each --patch with each value of --sweep.
#pragma once

#include <string>
#include <vector>

#include "perf/choose_cell.h"

namespace lockstep {

struct GateSetting {
  // "cache" or "cache threshold=0.1".
  std::string label;
  ChosenCell chosen;

  const Patch& patch() const { return chosen.test_case.patches.at(chosen.cell.patch); }
};

// An entry of `patches` is a name or several with commas between them, and one of `sweeps` is "KEY=A,B". They
// replace `choice.patch`. The settings' cells differ only in their patch. Throws InputError.
std::vector<GateSetting> choose_settings(CellChoice choice, const std::vector<std::string>& patches,
                                         const std::vector<std::string>& sweeps);

}  // namespace lockstep
