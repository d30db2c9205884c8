#include "layers/operators.h"

#include "layers/attention.h"
#include "layers/linear.h"
#include "layers/ring.h"
#include "layers/sequence.h"
#include "layers/tensors.h"

namespace lockstep {

Operators::Operators()
    : linear(split_linear),
      matmul(plain_matmul),
      sum_partials([](const Module& module, const Activation& partial) {
        return reduce_from_tp_region(module.mesh(), partial);
      }),
      normalise([](const Module& /*module*/, const NormProblem& problem) { return plain_norm(problem); }),
      project_qkv(separate_qkv),
      rotary_positions([](const Mesh& mesh, const Tokens& tokens) { return tokens.held(mesh); }),
      attend_heads(attend_spread_heads),
      attend_ring_block(attend_masked_block),
      mask_for_keys([](const at::Tensor& mask, const std::vector<Range>& positions) {
        return take(mask, 1, positions);
      }),
      attend(fused_attention) {}

}  // namespace lockstep
