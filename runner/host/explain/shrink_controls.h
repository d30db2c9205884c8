#pragma once

// A smaller case can diverge for a new reason, such as a shard without a real token, and so lose the bug. To
// notice that, `shrink` makes the same changes to a few combinations that passed, its controls.

#include <string>
#include <vector>

#include "cases/cell.h"

namespace lockstep::explain {

struct Control {
  // Its id in the run.
  std::string id;
  Cell cell;
};

// Chooses up to three of the `passed` combinations, nearest to `diverged` first. If some differ from it only
// in the patch or in the layout's options, it chooses only among those: another layout or batch may need
// larger sizes than the bug does.
std::vector<Control> choose_controls(const Cell& diverged, std::vector<Control> passed);

// Returns the cell of a control once `original` has become `shrunk`, in a case with that many samples. The
// control follows each setting that it shared with `original`, and keeps the others.
Cell shrunk_control(const Cell& control, const Cell& original, const Cell& shrunk, int64_t samples);

}  // namespace lockstep::explain
