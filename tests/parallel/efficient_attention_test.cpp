#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <torch/library.h>

#include "layers/attention_kernels.h"
#include "rank/builtin/numerics.h"

namespace lockstep {
namespace {

void require_aligned(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.stride(3) == 1 && tensor.storage_offset() % 8 == 0, "a row is not dense and aligned");
  // The kernel checks the strides of tokens and heads even where there is only one.
  for (int64_t axis = 0; axis < 3; ++axis)
    TORCH_CHECK(tensor.stride(axis) % 8 == 0, "a stride is not aligned");
}

// A CPU stand-in with the CUDA kernel's alignment requirements and output shapes.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> stand_in_kernel(
    const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
    const std::optional<at::Tensor>& bias, bool wants_log_sum_exp, double /*dropout*/, bool /*is_causal*/,
    std::optional<double> /*scale*/) {
  for (const at::Tensor& tensor : {queries, keys, values}) require_aligned(tensor);
  at::Tensor scores = at::matmul(queries, keys.mT()) / std::sqrt(queries.size(3));
  if (bias) {
    require_aligned(*bias);
    TORCH_CHECK(bias->sizes() == scores.sizes() && bias->dtype() == queries.dtype(), "the bias does not fit");
    scores += *bias;
  }
  const int64_t padding = wants_log_sum_exp ? 31 - ((queries.size(2) + 31) % 32) : -queries.size(2);
  return {at::matmul(scores.softmax(-1), values),
          at::constant_pad_nd(scores.logsumexp(-1), {0, padding}, INFINITY), at::Tensor(), at::Tensor()};
}

TEST(EfficientAttention, MeetsTheKernelsRequirementsAndMatchesTheCpuKernel) {
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  library.impl("_scaled_dot_product_efficient_attention", &stand_in_kernel);

  at::manual_seed(0);
  struct Sizes {
    int64_t samples, queries, keys, heads, start;
  };
  // Slices of wider tensors, as a fused projection gives. Those of a single row count as contiguous.
  for (const auto& [samples, queries, keys, heads, start] :
       {Sizes{2, 5, 1, 3, 1}, {2, 5, 11, 3, 1}, {2, 5, 16, 3, 1}, {1, 1, 1, 1, 0}, {1, 1, 1, 1, 1}}) {
    const auto slice = [&](int64_t tokens) {
      return at::randn({samples, tokens, heads, 9}).narrow(3, start, 8);
    };
    const at::Tensor mask = at::arange(keys) % ((2 * at::arange(samples)) + 1).unsqueeze(1) == 0;
    for (const at::Tensor& key_mask : {at::Tensor(), mask}) {
      const AttentionProblem problem{slice(queries), slice(keys), slice(keys), key_mask, true};
      const AttentionResult expected = fused_attention(problem);
      const AttentionResult found = efficient_attention(problem);
      EXPECT_TRUE(found.output.allclose(expected.output, 1e-5, 1e-5));
      EXPECT_EQ(found.log_sum_exp.sizes(), expected.log_sum_exp.sizes());
      EXPECT_TRUE(found.log_sum_exp.allclose(expected.log_sum_exp, 1e-5, 1e-5));
    }
  }
}

// The meta device takes a GPU's path, and this stand-in sees what LibTorch would be given there.
at::Tensor stand_in_chooser(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                            const std::optional<at::Tensor>& mask, double /*dropout*/, bool /*is_causal*/,
                            std::optional<double> /*scale*/, bool /*shares_keys*/) {
  for (const at::Tensor& tensor : {queries, keys, values}) require_aligned(tensor);
  TORCH_CHECK(mask && mask->scalar_type() == at::kBool, "cuDNN would be given minus infinity");
  return at::empty({0, 0, 0, 0}, queries.options());
}

TEST(FusedAttention, GivesAnyGpuKernelAlignedRowsAndABooleanMask) {
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::Meta, __FILE__, __LINE__);
  library.impl("scaled_dot_product_attention", &stand_in_chooser);
  apply_numerics({.deterministic = false});
  const c10::InferenceMode inference;
  const at::Tensor heads = at::empty({2, 5, 28}, at::kMeta).narrow(2, 8, 16).unflatten(2, {2, 8});
  const at::Tensor mask = at::empty({2, 5}, at::device(at::kMeta).dtype(at::kBool));
  EXPECT_EQ(fused_attention({heads, heads, heads, mask}).output.numel(), 0);
  apply_numerics({});
}

}  // namespace
}  // namespace lockstep
