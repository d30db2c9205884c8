#include "layers/attention_kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "layers/tensors.h"

namespace lockstep {
namespace {

constexpr int64_t kScoresAtOnce = int64_t{1} << 24;
// A GPU needs larger chunks to stay busy. This is 1 GiB of float64.
constexpr int64_t kScoresAtOnceOnGpu = int64_t{1} << 27;
// CUDA's kernels load 128 bits at a time, so every row must start at a multiple of this many elements.
constexpr int64_t kAlignment = 8;

at::Tensor heads_first(const at::Tensor& tensor) { return tensor.transpose(1, 2); }

// Copies `tensor` unless its rows are dense and aligned. contiguous() is not enough: it keeps an odd start,
// and any stride on an axis of extent 1. LibTorch leaves this to the caller, and does not check it for the
// values.
at::Tensor with_aligned_rows(const at::Tensor& tensor) {
  const bool is_aligned =
      tensor.stride(3) == 1 && tensor.storage_offset() % kAlignment == 0 &&
      std::ranges::all_of(tensor.strides().slice(0, 3), [](int64_t step) { return step % kAlignment == 0; });
  return is_aligned ? tensor : tensor.clone(at::MemoryFormat::Contiguous);
}

// Lets LibTorch pick the kernel. The mask stays boolean, so that LibTorch also picks the value for a masked
// score: it avoids minus infinity for cuDNN.
at::Tensor any_attention(const AttentionProblem& problem) {
  const auto given = [](const at::Tensor& heads) {
    return heads_first(heads.is_cpu() ? heads : with_aligned_rows(heads));
  };
  std::optional<at::Tensor> mask;
  if (problem.key_mask.defined())
    mask = problem.key_mask.to(at::kBool).contiguous().unsqueeze(1).unsqueeze(1);
  return heads_first(at::scaled_dot_product_attention(given(problem.queries), given(problem.keys),
                                                      given(problem.values), mask));
}

// The mask must have the dtype of the scores: the CPU kernel misreads any other.
std::optional<at::Tensor> additive_mask(const at::Tensor& key_mask, const at::TensorOptions& options) {
  if (!key_mask.defined()) return std::nullopt;
  return at::zeros(key_mask.sizes(), options)
      .masked_fill(key_mask.logical_not(), -std::numeric_limits<double>::infinity())
      .view({key_mask.size(0), 1, 1, key_mask.size(1)});
}

}  // namespace

AttentionResult fused_attention(const AttentionProblem& problem) {
  const at::Tensor& queries = problem.queries;
  if (!queries.is_cpu()) {
    // The efficient kernel computes a key's offset within its sample in 32 bits.
    const bool is_too_long = c10::multiply_integers(problem.keys.sizes().slice(1)) > INT32_MAX;
    if (queries.scalar_type() == at::kDouble || queries.size(3) % kAlignment != 0 || is_too_long)
      return math_attention(problem);
    // Pick the kernel here, because LibTorch's choice depends on the mask, the shapes and its version.
    if (problem.wants_log_sum_exp || at::globalContext().deterministicAlgorithms())
      return efficient_attention(problem);
  }
  if (!problem.wants_log_sum_exp) return {any_attention(problem)};
  const auto [output, log_sum_exp] = at::_scaled_dot_product_flash_attention_for_cpu(
      heads_first(queries), heads_first(problem.keys), heads_first(problem.values), 0, false,
      additive_mask(problem.key_mask, queries.options()));
  return {heads_first(output), heads_first(log_sum_exp)};
}

AttentionResult efficient_attention(const AttentionProblem& problem) {
  // Without gaps between tokens, because the kernel computes a key's offset in 32 bits.
  const auto dense = [](const at::Tensor& heads) {
    return heads_first(with_aligned_rows(heads.contiguous()));
  };
  const at::Tensor queries = dense(problem.queries);
  std::optional<at::Tensor> mask = additive_mask(problem.key_mask, queries.options());
  if (mask) {
    // The kernel needs aligned rows and does not broadcast.
    const int64_t keys = mask->size(3);
    mask = at::constant_pad_nd(*mask, {0, kAlignment - (keys % kAlignment)})
               .narrow(3, 0, keys)
               .expand({-1, queries.size(1), queries.size(2), -1});
  }
  const auto result = at::_scaled_dot_product_efficient_attention(
      queries, dense(problem.keys), dense(problem.values), mask, problem.wants_log_sum_exp);
  const at::Tensor output = heads_first(std::get<0>(result));
  if (!problem.wants_log_sum_exp) return {output};
  // The kernel pads the log-sum-exp to a multiple of 32 queries.
  return {output, heads_first(std::get<1>(result).narrow(2, 0, queries.size(2)))};
}

AttentionResult math_attention(const AttentionProblem& problem) {
  const at::Tensor queries = upcast(heads_first(problem.queries));
  const at::Tensor keys = upcast(heads_first(problem.keys)).transpose(2, 3);
  const at::Tensor values = upcast(heads_first(problem.values));
  const std::optional<at::Tensor> mask = additive_mask(problem.key_mask, queries.options());
  const double scale = 1 / std::sqrt(static_cast<double>(queries.size(3)));
  const int64_t at_once = queries.is_cpu() ? kScoresAtOnce : kScoresAtOnceOnGpu;
  const int64_t chunk = std::max<int64_t>(1, at_once / (keys.size(0) * keys.size(1) * keys.size(3)));

  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> sums;
  for (const at::Tensor& some : queries.split(chunk, 2)) {
    at::Tensor scores = at::matmul(some, keys).mul_(scale);
    if (mask) scores += *mask;
    outputs.push_back(at::matmul(scores.softmax(-1), values));
    if (problem.wants_log_sum_exp) sums.push_back(scores.logsumexp(-1));
  }
  return {heads_first(at::cat(outputs, 2)).to(problem.queries.scalar_type()),
          sums.empty() ? at::Tensor() : heads_first(at::cat(sums, 2))};
}

}  // namespace lockstep
