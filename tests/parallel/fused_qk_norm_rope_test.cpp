#include "patches/fused_qk_norm_rope.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "layers/tensors.h"
#include "parallel/emulated_warp.h"
#include "parallel/ranks.h"
#include "patches/nvrtc.h"

namespace lockstep {
namespace {

struct QkShape {
  at::ScalarType dtype;
  int64_t channels;
  int64_t angles;
  bool halves;
  NormProblem::Kind norm = NormProblem::Kind::wide_rms;
  int64_t tokens = 2;
};

at::Tensor pseudo_random(const Shape& shape, double phase) {
  return (at::arange(element_count(shape), at::kDouble) + phase).square().sin().view(shape);
}

// The inputs are 2 samples and 9 heads of a packed projection. The outputs are slices of heads-first tensors.
QkNormRopeProblem packed_problem(const QkShape& shape) {
  constexpr int64_t kPackedHeads = 9;
  const at::Tensor packed =
      pseudo_random({2, shape.tokens, 3, kPackedHeads, shape.channels}, 0).to(shape.dtype);
  QkNormRopeProblem problem{.values = packed.select(2, 2), .halves = shape.halves};
  for (int i = 0; i < 2; ++i) {
    problem.norms.at(i) = {shape.norm, packed.select(2, i), 0.01 * (i + 1),
                           (1 + pseudo_random({shape.channels}, i) / 2).to(shape.dtype)};
    problem.tapped.at(i) = at::zeros(problem.values.sizes(), shape.dtype);
  }
  for (at::Tensor& result : problem.results) {
    result = at::zeros({2, kPackedHeads, shape.tokens + 2, shape.channels}, shape.dtype)
                 .transpose(1, 2)
                 .narrow(1, 1, shape.tokens);
  }
  if (shape.angles == 0) return problem;
  // Use per-sample angles for `halves`, and per-head angles otherwise.
  const at::Tensor angles =
      3 *
      pseudo_random({shape.halves ? 2 : 1, shape.tokens, shape.halves ? 1 : kPackedHeads, shape.angles}, 5);
  const at::Tensor table = at::stack({angles.cos(), angles.sin()}, -1).to(at::kFloat);
  problem.cos = table.select(-1, 0);
  problem.sin = table.select(-1, 1);
  return problem;
}

at::Tensor rotated_by_aten(const at::Tensor& x, const QkNormRopeProblem& problem) {
  if (!problem.cos.defined()) return x;
  const int64_t count = problem.cos.size(-1);
  const at::Tensor result = x.clone();
  const at::Tensor moving = result.narrow(-1, 0, 2 * count);
  const auto pair = problem.halves ? moving.chunk(2, -1) : moving.unflatten(-1, {count, 2}).unbind(-1);
  const at::ScalarType type = problem.halves ? x.scalar_type() : upcast(x).scalar_type();
  const at::Tensor first = pair[0].to(type, false, true);
  const at::Tensor second = pair[1].to(type, false, true);
  pair[0].copy_((first * problem.cos.to(type)) - (second * problem.sin.to(type)));
  pair[1].copy_((second * problem.cos.to(type)) + (first * problem.sin.to(type)));
  return result;
}

void expect_matches_aten(const QkNormRopeProblem& problem) {
  const double epsilon = epsilon_of(dtype_of(problem.values));
  for (size_t i = 0; i < 2; ++i) {
    // Only the order of the norm's sum differs, which seldom moves a half-precision result.
    const at::Tensor expected = plain_norm(problem.norms.at(i));
    EXPECT_TRUE(problem.tapped.at(i).allclose(expected, 4 * epsilon, epsilon / 16));
    if (is_half(dtype_of(expected))) {
      EXPECT_LT((problem.tapped.at(i) != expected).sum().item<int64_t>(), expected.numel() / 50);
    }
    EXPECT_TRUE(problem.results.at(i).equal(rotated_by_aten(problem.tapped.at(i), problem)));
  }
  EXPECT_TRUE(problem.results[2].equal(problem.values));
  for (const at::Tensor& result : problem.results)
    EXPECT_TRUE(at::Tensor(result._base()).count_nonzero().equal(result.count_nonzero()))
        << "it wrote outside its view";
}

TEST(FusedQkNormRope, TheCpuKernelAgreesWithAten) {
  for (const at::ScalarType dtype : {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16}) {
    for (const QkShape& shape :
         {QkShape{dtype, 128, 48, true}, QkShape{dtype, 13, 3, true}, QkShape{dtype, 7, 0, false},
          QkShape{dtype, 70, 35, false, NormProblem::Kind::rms}}) {
      SCOPED_TRACE(fmt::format("{}, {} channels", c10::toString(dtype), shape.channels));
      const QkNormRopeProblem problem = packed_problem(shape);
      run_qk_norm_rope(problem);
      expect_matches_aten(problem);
    }
  }
}

TEST(FusedQkNormRope, SplitsTheTokensOverThreads) {
  if (world().rank() != 0) return;
  const int before = at::get_num_threads();
  at::set_num_threads(3);
  const QkNormRopeProblem problem =
      packed_problem({at::kFloat, 128, 48, true, NormProblem::Kind::wide_rms, 50});
  run_qk_norm_rope(problem);
  at::set_num_threads(before);
  expect_matches_aten(problem);
}

TEST(FusedQkNormRope, RejectsUnsupportedStridesAndTables) {
  QkNormRopeProblem strided = packed_problem({at::kFloat, 8, 4, false});
  strided.values = at::zeros({2, 2, 8, 9}).transpose(2, 3);
  EXPECT_THROW(run_qk_norm_rope(strided), c10::Error);
  EXPECT_THROW(run_qk_norm_rope(packed_problem({at::kFloat, 8, 5, false})), c10::Error);
}

template <typename T, int kChannels, int kAngles, bool kHalves, bool kRoundsTwice>
void expect_gpu_source_matches_aten() {
  const QkNormRopeProblem problem =
      packed_problem({c10::CppTypeToScalarType<T>::value, kChannels, kAngles, kHalves,
                      kRoundsTwice ? NormProblem::Kind::rms : NormProblem::Kind::wide_rms});
  const qk_norm_rope::Rows rows = qk_norm_rope_call(problem).rows;
  emulate_launch(qk_norm_rope::launch_shape(rows), [&] {
    qk_norm_rope::Warp<T, T, float, kChannels, kAngles, kHalves, kRoundsTwice>::run(rows);
  });
  expect_matches_aten(problem);
}

TEST(FusedQkNormRope, TheGpuKernelOnEmulatedWarpsAgreesWithAten) {
  if (world().rank() != 0) return;
  expect_gpu_source_matches_aten<at::BFloat16, 128, 48, true, false>();
  expect_gpu_source_matches_aten<at::Half, 70, 35, false, true>();
  expect_gpu_source_matches_aten<float, 13, 3, true, false>();
  expect_gpu_source_matches_aten<double, 7, 0, false, false>();
}

TEST(FusedQkNormRope, NvrtcCompilesTheGpuKernel) {
  if (!has_nvrtc()) GTEST_SKIP() << "libnvrtc was not found";
  const std::array<qk_norm_rope::Form, kRanks> forms{{
      {DType::bfloat16, DType::bfloat16, DType::float32, 128, 48, true, false},
      {DType::float16, DType::float32, DType::bfloat16, 70, 35, false, true},
      {DType::float32, DType::float32, DType::float16, 13, 3, true, false},
      {DType::float64, DType::float64, DType::float64, 7, 0, false, false},
  }};
  // Before 8.0 there is no instruction that rounds to bfloat16.
  for (const int capability : {75, 90})
    EXPECT_TRUE(qk_norm_rope::compile_for_gpu(forms.at(world().rank()), capability).starts_with("\177ELF"));
}

TEST(FusedQkNormRope, AGpuThatNvrtcDoesNotKnowGetsPtxWithoutFusedProducts) {
  if (!has_nvrtc()) GTEST_SKIP() << "libnvrtc was not found";
  const std::string code = qk_norm_rope::compile_for_gpu({.channels = 8, .angles = 4}, 990);
  EXPECT_THAT(code, testing::HasSubstr(".entry lockstep_attention_entry"));
  // The driver may fuse a product only if it has no rounding mode.
  EXPECT_THAT(code, testing::HasSubstr("mul.rn.f32"));
  EXPECT_THAT(code, testing::Not(testing::ContainsRegex("mul\\.f32|fma\\.")));
}

}  // namespace
}  // namespace lockstep
