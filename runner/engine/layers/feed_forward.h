// Activations and feed-forward blocks, with the submodule names that diffusers uses. Each taps its result.
#pragma once

#include "layers/module.h"

namespace lockstep {

Activation silu(const Module& module, const Activation& x);

// The identity, as in inference. It exists so that the dropout module has a tap.
Activation dropout(const Module& module, const Activation& x);

// Runs `net.0.proj`, the tanh approximation of GELU, and `net.2`.
Activation gelu_feed_forward(const Module& module, const Activation& x);

// Runs `net.0.proj`, multiplies its first half by the SiLU (`net.0.activation`) of its second, then `net.2`.
Activation swiglu_feed_forward(const Module& module, const Activation& x);

}  // namespace lockstep
