#pragma once

#include "layers/collectives.h"
#include "layers/module.h"

namespace lockstep {

// Attends this rank's queries to every rank's keys, which pass round the ring while it computes; a rank
// holds two blocks of them at most. `blocks` gives the positions of the keys that each rank starts with,
// and the problem's mask covers all tokens.
at::Tensor ring_attention(const Module& module, const AttentionProblem& problem, const Holdings& blocks);

// The log-sum-exp of no keys. Minus infinity would make NaNs when two such blocks are merged.
inline constexpr double kNoWeight = -1e30;

// The plain form of Operators::attend_ring_block. A sample for which the block is all padding gives it no
// weight.
Attended attend_masked_block(const Module& module, const AttentionProblem& problem, const Holdings& blocks,
                             int owner);

}  // namespace lockstep
