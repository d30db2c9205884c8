// Injected faults in attention masks and kernels.
#include <algorithm>

#include "patches/fault_registry.h"

namespace lockstep {
namespace {

// After the Ulysses all-to-all the keys are ordered [text 0, image 0, text 1, image 1], but the mask stays
// [text, image]. diffusers 0.38.0 had this bug.
void mask_not_interleaved(Operators& operators) {
  wrap_step(operators.mask_for_keys,
            [](const auto& correct, const at::Tensor& mask, std::vector<Range> positions) {
              std::ranges::sort(positions, {}, &Range::begin);
              return correct(mask, positions);
            });
}

// The mask never reaches the kernel.
void padding_attended(Operators& operators) {
  wrap_step(operators.mask_for_keys, [](const auto& correct, const at::Tensor& mask, const auto& positions) {
    return correct(at::ones_like(mask), positions);
  });
}

// The first sample's mask is used for the whole batch.
void first_sample_mask(Operators& operators) {
  wrap_step(operators.mask_for_keys, [](const auto& correct, const at::Tensor& mask, const auto& positions) {
    return correct(mask.narrow(0, 0, 1).expand_as(mask), positions);
  });
}

// The batch is packed into one sequence, and the kernel is not told where a sample ends.
void sample_leak(Operators& operators) {
  wrap_step(operators.attend, [](const auto& correct, AttentionProblem problem) {
    const Shape batch_and_tokens{problem.queries.size(0), problem.queries.size(kTokenAxis)};
    for (at::Tensor* tensor : {&problem.queries, &problem.keys, &problem.values, &problem.key_mask}) {
      if (tensor->defined()) *tensor = tensor->flatten(0, 1).unsqueeze(0);
    }
    AttentionResult result = correct(problem);
    for (at::Tensor* tensor : {&result.output, &result.log_sum_exp}) {
      if (tensor->defined()) *tensor = tensor->squeeze(0).unflatten(0, batch_and_tokens);
    }
    return result;
  });
}

// A kernel that overwrites its queries stops one token early, so the last token keeps its query.
void stale_last_token(Operators& operators) {
  wrap_step(operators.attend_heads,
            [](const auto& correct, const Module& module, const Qkv& qkv, const at::Tensor& mask) {
              Activation result = correct(module, qkv, mask);
              if (!result.tokens) return result;
              const Range last = result.tokens->held(module.mesh()).back();
              if (!last.contains(result.tokens->total() - 1)) return result;
              result.values = result.values.clone();
              result.values.select(kTokenAxis, -1).copy_(qkv[0].values.select(kTokenAxis, -1));
              return result;
            });
}

// The scores are 1% too large.
void softmax_scale(Operators& operators) {
  wrap_step(operators.attend, [](const auto& correct, AttentionProblem problem) {
    problem.queries = problem.queries * 1.01;
    return correct(problem);
  });
}

}  // namespace

FaultRegistry attention_faults() {
  return {{"mask_not_interleaved", mask_not_interleaved}, {"padding_attended", padding_attended},
          {"first_sample_mask", first_sample_mask},       {"sample_leak", sample_leak},
          {"stale_last_token", stale_last_token},         {"softmax_scale", softmax_scale}};
}

}  // namespace lockstep
