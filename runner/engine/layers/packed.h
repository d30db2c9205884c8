#pragma once

#include <vector>

#include "layers/module.h"

namespace lockstep {

// The parts ([gate, up], say) of what the column-split linear at `module` makes of `x`.
std::vector<Activation> packed_linear(const Module& module, const Activation& x);

// Lays parts side by side for a row-split linear whose input is packed.
Activation join_channels(const std::vector<Activation>& parts);

}  // namespace lockstep
