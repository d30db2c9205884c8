// The `batch_invariant` patch.
#pragma once

#include "layers/operators.h"

namespace lockstep {

// Makes each sample's result bit-identical at every batch size and batch position. It wraps the current
// operators, so apply it after other patches.
//
// Math libraries choose matmul tiles, reduction trees and scalar loop tails by shape and alignment. They
// promise only that identical calls give identical bits. So the patch calls each such operator once per
// sample, on a contiguous, aligned slice. Operators that round once per element stay batched.
void make_batch_invariant(Operators& operators);

}  // namespace lockstep
