#include "layers/ring.h"

#include <memory>

#include "layers/tensors.h"

namespace lockstep {
namespace {

// The weights come from the difference of the two log-sum-exps, so they sum to one however large those are.
AttentionResult merge(const AttentionResult& a, const AttentionResult& b) {
  const at::Tensor share_of_b = at::sigmoid(b.log_sum_exp - a.log_sum_exp).unsqueeze(-1);
  return {at::lerp(a.output, b.output, share_of_b), at::logaddexp(a.log_sum_exp, b.log_sum_exp)};
}

}  // namespace

AttentionResult attend_masked_block(const Module& module, const AttentionProblem& problem,
                                    const PositionsByRank& blocks, int owner) {
  const Operators& operators = module.context().operators;
  const at::Tensor mask =
      problem.key_mask.defined() ? operators.mask_for_keys(problem.key_mask, blocks(owner)) : at::Tensor();
  AttentionResult part = operators.attend({problem.queries, problem.keys, problem.values, mask, true});
  part.output = upcast(part.output);
  if (mask.defined()) {
    const at::Tensor all_padding = mask.any(1).logical_not().view({-1, 1, 1});
    part.output = part.output.masked_fill(all_padding.unsqueeze(-1), 0);
    part.log_sum_exp = part.log_sum_exp.masked_fill(all_padding, kNoWeight);
  }
  return part;
}

at::Tensor ring_attention(const Module& module, const AttentionProblem& problem,
                          const PositionsByRank& blocks) {
  Mesh& mesh = module.mesh();
  const int ranks = mesh.degree(Axis::ring);
  const auto owner_at = [&](int step) { return (mesh.index(Axis::ring) + ranks - step) % ranks; };
  at::Tensor block = at::stack({problem.keys, problem.values}).contiguous();
  AttentionResult sum;
  for (int step = 0; step < ranks; ++step) {
    at::Tensor next;
    std::unique_ptr<Transfer> transfer;
    if (step + 1 < ranks) {
      Shape shape = block.sizes().vec();
      shape[2] = total_size(blocks(owner_at(step + 1)));
      next = at::empty(shape, block.options());
      mesh.communicate(Axis::ring, "rotate", [&](Communicator& ring) {
        transfer = ring.rotate(buffer_of(block), buffer_of(next));
      });
    }
    if (problem.queries.numel() > 0 && block.numel() > 0) {
      const AttentionResult part = module.context().operators.attend_ring_block(
          module, {problem.queries, block[0], block[1], problem.key_mask}, blocks, owner_at(step));
      sum = sum.output.defined() ? merge(sum, part) : part;
    }
    if (transfer) mesh.communicate(Axis::ring, "rotate", [&](Communicator& /*ring*/) { transfer->wait(); });
    block = next;
  }
  return sum.output.defined() ? sum.output.to(problem.queries.scalar_type()) : problem.queries;
}

}  // namespace lockstep
