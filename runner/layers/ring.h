#pragma once

#include "layers/collectives.h"
#include "layers/operators.h"

namespace lockstep {

// Attends this rank's queries to every rank's keys, which pass round the ring while it computes; a rank
// holds two blocks of them at most. `blocks` gives the positions of the keys that each rank starts with,
// and the problem's mask covers all tokens.
at::Tensor ring_attention(Mesh& mesh, const Operators& operators, const AttentionProblem& problem,
                          const Holdings& blocks);

}  // namespace lockstep
