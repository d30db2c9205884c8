// The `fused_attention_entry` patch.
#pragma once

#include "layers/operators.h"

namespace lockstep {

// Defers each stream's QK norms and rotary embedding to join_heads(), which runs them in one fused kernel.
void use_fused_qk_norm_rope(Operators& operators);

}  // namespace lockstep
