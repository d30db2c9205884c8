#pragma once

#include "layers/operators.h"

namespace lockstep {

// Runs the model under PyTorch's autocast to a half type, with its operator lists for the device.
void use_autocast(Operators& operators, at::ScalarType type);

// While it lives, operators compute in their operands' own types.
class WithoutAutocast {
  c10::impl::ExcludeDispatchKeyGuard excluded_{c10::autocast_dispatch_keyset};
};

}  // namespace lockstep
