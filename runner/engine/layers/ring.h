// Ring attention. Models call attention() in layers/attention.h, which uses this if `ring` is above 1.
#pragma once

#include "layers/collectives.h"
#include "layers/module.h"

namespace lockstep {

// Attends this rank's queries to the keys of all ranks. Blocks of keys and values move around the ring during
// the computation, and a rank holds at most two blocks. `blocks` gives the positions of the keys that each
// rank starts with. The problem's mask covers all tokens.
at::Tensor ring_attention(const Module& module, const AttentionProblem& problem,
                          const PositionsByRank& blocks);

// The log-sum-exp of a fully masked block. With minus infinity, merging two such blocks would give NaN.
inline constexpr double kNoWeight = -1e30;

// The default for Operators::attend_ring_block. A block of only padding gets zero weight in that sample.
AttentionResult attend_masked_block(const Module& module, const AttentionProblem& problem,
                                    const PositionsByRank& blocks, int owner);

}  // namespace lockstep
