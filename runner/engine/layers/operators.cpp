#include "layers/operators.h"

#include "layers/attention.h"
#include "layers/heads.h"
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
      prepare_heads(prepare_step_by_step),
      join_heads(join_prepared),
      rotary_positions([](const Mesh& mesh, const Tokens& tokens) { return tokens.held(mesh); }),
      attend_heads(distributed_attention),
      attend_ring_block(attend_masked_block),
      mask_for_keys([](const at::Tensor& mask, const std::vector<Range>& positions) {
        return take(mask, 1, positions);
      }),
      attend(fused_attention) {}

std::shared_ptr<void> Operators::enter_modes(at::Device device) const {
  // Members are destroyed in reverse order, so the last mode entered is the first to end.
  struct Entered {
    std::shared_ptr<void> earlier;
    std::shared_ptr<void> mode;
  };
  std::shared_ptr<void> all;
  for (const auto& enter : modes) all = std::make_shared<Entered>(Entered{std::move(all), enter(device)});
  return all;
}

}  // namespace lockstep
