// Injected faults in norms.
#include "patches/fault_registry.h"

namespace lockstep {
namespace {

bool is_over_heads(const NormProblem& problem) { return problem.values.dim() > kHeadAxis + 1; }

// 1e-5 and 1e-6 are both common defaults, and a port takes the wrong one.
double other_epsilon(double epsilon) { return epsilon < 5e-6 ? 1e-5 : 1e-6; }

// The norm's statistics are computed over each rank's channels, and never reduced.
void norm_over_shard(Operators& operators) {
  wrap_step(operators.normalise, [](const auto& correct, const Module& module, const NormProblem& problem) {
    if (is_over_heads(problem)) return correct(module, problem);
    const int ranks = module.mesh().degree(Axis::tp);
    std::vector<at::Tensor> shards;
    shards.reserve(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      NormProblem shard = problem;
      for (at::Tensor* tensor : {&shard.values, &shard.weight, &shard.bias}) {
        if (tensor->defined()) *tensor = tensor->tensor_split(ranks, -1)[rank];
      }
      shards.push_back(correct(module, shard));
    }
    return at::cat(shards, -1);
  });
}

void norm_epsilon(Operators& operators) {
  wrap_step(operators.normalise, [](const auto& correct, const Module& module, NormProblem problem) {
    problem.epsilon = other_epsilon(problem.epsilon);
    return correct(module, problem);
  });
}

// The wrong epsilon in the query and key norms only, as a fused kernel might have.
void head_norm_epsilon(Operators& operators) {
  wrap_step(operators.normalise, [](const auto& correct, const Module& module, NormProblem problem) {
    if (is_over_heads(problem)) problem.epsilon = other_epsilon(problem.epsilon);
    return correct(module, problem);
  });
}

}  // namespace

FaultRegistry norm_faults() {
  return {{"norm_over_shard", norm_over_shard},
          {"norm_epsilon", norm_epsilon},
          {"head_norm_epsilon", head_norm_epsilon}};
}

}  // namespace lockstep
