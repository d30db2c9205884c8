#pragma once

#include "layers/module.h"

namespace lockstep {

Activation silu(const Module& module, const Activation& x);

// Does nothing in inference, but it is a module and so has a tap.
Activation dropout(const Module& module, const Activation& x);

// `net.0.proj`, GELU in its tanh form, and `net.2`.
Activation gelu_feed_forward(const Module& module, const Activation& x);

// `net.0.proj`, whose second half gates its first through `net.0.activation`, and `net.2`.
Activation swiglu_feed_forward(const Module& module, const Activation& x);

}  // namespace lockstep
