#pragma once

#include "layers/operators.h"

namespace lockstep {

// Puts off each stream's norms and rotation, and does them in the pass that lays its queries, keys and values
// where the attention reads them.
void fuse_attention_entry(Operators& operators);

}  // namespace lockstep
