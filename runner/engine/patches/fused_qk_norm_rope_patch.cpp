#include "patches/fused_qk_norm_rope_patch.h"

#include <memory>

#include "layers/heads.h"
#include "patches/fused_qk_norm_rope.h"

namespace lockstep {
namespace {

// While this points to a NormProblem, Operators::normalise stores its argument there and computes nothing.
// The kernel thus receives each norm as any injected fault has changed it.
using NormSlot = std::shared_ptr<NormProblem*>;

Heads defer_head_steps(const NormSlot& slot, const Module& module, const HeadSteps& steps, Qkv qkv) {
  Heads::Due due{steps};
  for (size_t i = 0; i < due.norms.size(); ++i) {
    const Module norm = module[steps.names.norms.at(i)];
    *slot = &due.norms.at(i);
    const at::Tensor result = module.context().operators.normalise(
        norm, {steps.norm, qkv.at(i).values, steps.epsilon, norm.weight()});
    *slot = nullptr;
    TORCH_CHECK(result.is_same(due.norms.at(i).values), "a fault that changes the result of '", norm.path(),
                "' cannot be combined with fused_attention_entry");
  }
  return {std::move(qkv), std::move(due)};
}

// Allocates the queries, keys and values of all streams. CPU attention reads one head's keys and values
// repeatedly, so there each head is contiguous. CUDA kernels and collectives need tokens first.
std::array<at::Tensor, 3> allocate_joined(const Mesh& mesh, const std::vector<Heads>& streams) {
  const at::Tensor& like = streams.at(0).qkv[2].values;
  int64_t tokens = 0;
  for (const Heads& stream : streams) tokens += stream.qkv[2].values.size(kTokenAxis);
  const auto allocate = [&](bool heads_first) {
    if (!heads_first) return like.new_empty({like.size(0), tokens, like.size(2), like.size(3)});
    return like.new_empty({like.size(0), like.size(2), tokens, like.size(3)}).transpose(1, 2);
  };
  const bool heads_first = like.is_cpu() && mesh.degree(Axis::sequence) == 1;
  return {allocate(false), allocate(heads_first), allocate(heads_first)};
}

void run_fused_kernel(const Module& module, const Heads& stream, const std::array<at::Tensor, 3>& results) {
  TORCH_CHECK(stream.due, "fused_attention_entry was given heads that it did not prepare");
  const HeadSteps& steps = stream.due->steps;
  const Angles angles = local_angles(module, stream.qkv[0], steps.rotation);
  QkNormRopeProblem problem{stream.due->norms,
                            stream.qkv[2].values,
                            angles.cos,
                            angles.sin,
                            steps.rotation.kind == Rotation::Kind::halves,
                            results};
  // Store a norm's result only if it is tapped.
  const TapSink* taps = module.context().taps;
  for (size_t i = 0; taps != nullptr && i < problem.tapped.size(); ++i) {
    if (!taps->wants(module[steps.names.norms.at(i)].path())) continue;
    problem.tapped.at(i) = results.at(i).new_empty(results.at(i).sizes());
  }
  run_qk_norm_rope(problem);

  for (size_t i = 0; i < problem.tapped.size(); ++i) {
    const at::Tensor& tapped = problem.tapped.at(i);
    if (!tapped.defined()) continue;
    const Activation normalised = module[steps.names.norms.at(i)].returns(stream.qkv.at(i).with(tapped));
    // `lockstep explain` may have replaced the values.
    if (!normalised.values.is_same(tapped))
      results.at(i).copy_(rotated(module, normalised, steps.rotation).values);
  }
}

Qkv fuse_and_join(const Module& module, const std::vector<Heads>& streams) {
  const std::array<at::Tensor, 3> outputs = allocate_joined(module.mesh(), streams);
  Tokens tokens{{}, streams[0].qkv[0].token_layout().spread};
  int64_t start = 0;
  for (const Heads& stream : streams) {
    const Tokens& own = stream.qkv[0].token_layout();
    TORCH_CHECK(own.spread == tokens.spread, "only streams with the same token sharding can be joined");
    tokens.segments.insert(tokens.segments.end(), own.segments.begin(), own.segments.end());
    const int64_t count = stream.qkv[0].values.size(kTokenAxis);
    const auto part = [&](const at::Tensor& whole) { return whole.narrow(kTokenAxis, start, count); };
    run_fused_kernel(module, stream, {part(outputs[0]), part(outputs[1]), part(outputs[2])});
    start += count;
  }
  Qkv joined;
  for (size_t i = 0; i < joined.size(); ++i) {
    joined.at(i) = streams[0].qkv.at(i).with(outputs.at(i));
    joined.at(i).tokens = tokens;
  }
  return joined;
}

}  // namespace

void use_fused_qk_norm_rope(Operators& operators) {
  const NormSlot slot = std::make_shared<NormProblem*>(nullptr);
  operators.normalise = [slot, plain = operators.normalise](const Module& module,
                                                            const NormProblem& problem) {
    if (*slot == nullptr) return plain(module, problem);
    *std::exchange(*slot, nullptr) = problem;
    return problem.values;
  };
  operators.prepare_heads = [slot](const Module& module, const HeadSteps& steps, Qkv qkv) {
    return defer_head_steps(slot, module, steps, std::move(qkv));
  };
  operators.join_heads = fuse_and_join;
}

}  // namespace lockstep
