// Normalisation layers. Each normalises the last axis, which must not be sharded, and taps its result.
#pragma once

#include "layers/module.h"

namespace lockstep {

// Applies the module's `weight` and `bias` if it has them.
Activation layer_norm(const Module& module, const Activation& x, double epsilon);
// Rounds to the weight's dtype and then applies the weight, if there is one, like diffusers' RMSNorm.
Activation rms_norm(const Module& module, const Activation& x, double epsilon);

// Applies the weight, which must exist, and then rounds once, like torch.nn.RMSNorm.
Activation wide_rms_norm(const Module& module, const Activation& x, double epsilon);

}  // namespace lockstep
