// PyTorch's autocast for built-in models.
#pragma once

#include "layers/operators.h"

namespace lockstep {

// Makes the model run under autocast to a half-precision type, with PyTorch's operator lists for the device.
void use_autocast(Operators& operators, at::ScalarType type);

// A scope guard that disables autocast, so that operators compute in the dtypes of their operands.
class WithoutAutocast {
  c10::impl::ExcludeDispatchKeyGuard excluded_{c10::autocast_dispatch_keyset};
};

}  // namespace lockstep
