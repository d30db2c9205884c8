#pragma once

#include "layers/operators.h"

namespace lockstep {

// Makes a sample's result the same bits at every batch size and position. It wraps the steps that are in
// place, so apply it after other patches.
//
// Libraries choose a matmul's tiling, a reduction's tree and a loop's scalar tail by shape and alignment, and
// promise only that the same call gives the same bits. So each operator with such a choice is called once for
// each sample, on a dense and aligned slice. Those that round once per element stay batched.
void make_batch_invariant(Operators& operators);

}  // namespace lockstep
