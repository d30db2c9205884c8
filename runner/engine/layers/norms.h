#pragma once

#include "layers/module.h"

namespace lockstep {

// All normalise the last axis, which must be whole, and use the module's own weights if it has any.
Activation layer_norm(const Module& module, const Activation& x, double epsilon);
// Rounds to the weight's dtype before it applies the weight, as diffusers' own RMSNorm does.
Activation rms_norm(const Module& module, const Activation& x, double epsilon);

// Rounds once, after it has applied the weight, as torch.nn.RMSNorm does.
Activation wide_rms_norm(const Module& module, const Activation& x, double epsilon);

}  // namespace lockstep
