// Linears whose channels pack several parts, such as [gate, up]. `tp` splits each part separately.
#pragma once

#include <vector>

#include "layers/module.h"

namespace lockstep {

// Runs the column-split linear at `module`, and returns one activation per segment of its LinearSpec.
std::vector<Activation> packed_linear(const Module& module, const Activation& x);

// Concatenates activations along the channels, as the input of a row-split linear with segments.
Activation join_channels(const std::vector<Activation>& parts);

}  // namespace lockstep
