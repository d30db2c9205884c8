// Injected faults in ring attention.
#include "layers/ring.h"
#include "layers/tensors.h"
#include "patches/fault_registry.h"

namespace lockstep {
namespace {

at::Tensor has_no_weight(const AttentionResult& block) { return block.log_sum_exp < kNoWeight / 2; }

// The blocks' results are averaged with equal weights.
void ring_unweighted(Operators& operators) {
  wrap_step(operators.attend_ring_block, [](const auto& correct, const auto&... arguments) {
    const AttentionResult block = correct(arguments...);
    return AttentionResult{block.output,
                           block.log_sum_exp.masked_fill(has_no_weight(block).logical_not(), 0)};
  });
}

// LibTorch's CPU kernel returns a log-sum-exp of 0 for a fully masked block, and the merge uses that value.
void ring_masked_block_weighted(Operators& operators) {
  wrap_step(operators.attend_ring_block, [](const auto& correct, const auto&... arguments) {
    const AttentionResult block = correct(arguments...);
    return AttentionResult{block.output, block.log_sum_exp.masked_fill(has_no_weight(block), 0)};
  });
}

// The keys move around the ring, but a rank applies its own block's mask to every block.
void ring_mask_not_rotated(Operators& operators) {
  wrap_step(operators.attend_ring_block, [](const auto& correct, const Module& module,
                                            AttentionProblem problem, const PositionsByRank& blocks,
                                            int owner) {
    if (!problem.key_mask.defined()) return correct(module, problem, blocks, owner);
    const at::Tensor own = take(problem.key_mask, 1, blocks(module.mesh().index(Axis::ring)));
    const at::Tensor fitted = at::cat({own, own.new_ones({own.size(0), problem.keys.size(kTokenAxis)})}, 1);
    problem.key_mask = problem.key_mask.clone();
    int64_t column = 0;
    for (const Range& range : blocks(owner)) {
      problem.key_mask.narrow(1, range.begin, range.size()).copy_(fitted.narrow(1, column, range.size()));
      column += range.size();
    }
    return correct(module, problem, blocks, owner);
  });
}

// The loop ends after the last transfer, without attending to the block that it received.
void ring_block_skipped(Operators& operators) {
  wrap_step(operators.attend_ring_block,
            [](const auto& correct, const Module& module, const AttentionProblem& problem,
               const PositionsByRank& blocks, int owner) {
              AttentionResult block = correct(module, problem, blocks, owner);
              const Mesh& mesh = module.mesh();
              if (owner == (mesh.index(Axis::ring) + 1) % mesh.degree(Axis::ring))
                block.log_sum_exp = at::full_like(block.log_sum_exp, kNoWeight);
              return block;
            });
}

}  // namespace

FaultRegistry ring_faults() {
  return {{"ring_unweighted", ring_unweighted},
          {"ring_masked_block_weighted", ring_masked_block_weighted},
          {"ring_mask_not_rotated", ring_mask_not_rotated},
          {"ring_block_skipped", ring_block_skipped}};
}

}  // namespace lockstep
