#include <ATen/ATen.h>
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "cases/cell.h"
#include "layers/attention.h"
#include "layers/linear.h"
#include "layers/sequence.h"
#include "layers/tensors.h"
#include "parallel/ranks.h"
#include "patches/patches.h"

namespace lockstep {
namespace {

// Compares each parallel layer with plain ATen on whole tensors. In float64, a larger error is a bug.
constexpr double kTolerance = 1e-12;
constexpr int64_t kWidth = 12;
constexpr int64_t kHeads = 4;
// Packed as [gate, up]; neither half divides evenly.
constexpr int64_t kHidden = 7;

Blueprint test_blueprint() {
  Blueprint blueprint;
  blueprint.add_linear("gathered", {kWidth, kHidden, true, Split::column_gathered});
  blueprint.add_linear("up", {kWidth, 2 * kHidden, true, Split::column, {kHidden, kHidden}});
  blueprint.add_linear("down", {2 * kHidden, kWidth, true, Split::row, {kHidden, kHidden}});
  for (const char* name : {"q", "k", "v"}) blueprint.add_linear(name, {kWidth, kWidth, true, Split::column});
  blueprint.add_linear("out", {kWidth, kWidth, true, Split::row});
  return blueprint;
}

at::Tensor whole_weight(const std::string& name) {
  const Array weight =
      open_weights({}, 0)->read(name, test_blueprint().weights.at(name).shape, DType::float32, {});
  return to_tensor(weight, at::kCPU).to(at::kDouble);
}

at::Tensor plain_linear(const std::string& name, const at::Tensor& x) {
  return at::matmul(x, whole_weight(name + ".weight").t()) + whole_weight(name + ".bias");
}

at::Tensor plain_attention(const at::Tensor& x, const at::Tensor& mask) {
  const auto heads = [&](const char* name) { return plain_linear(name, x).unflatten(-1, {kHeads, -1}); };
  at::Tensor scores =
      at::einsum("bqhc,bkhc->bhqk", {heads("q"), heads("k")}) / std::sqrt(kWidth / double{kHeads});
  if (mask.defined()) scores = scores.masked_fill(~mask.unsqueeze(1).unsqueeze(1), -1e300);
  return plain_linear("out", at::einsum("bhqk,bkhc->bqhc", {scores.softmax(-1), heads("v")}).flatten(2));
}

// One rank of a layout, with a two-sample input that is the same on every rank.
struct TestRank {
  Mesh mesh;
  Parameters parameters;
  Operators operators;
  ForwardContext context{mesh, parameters, operators, at::kCPU, at::kDouble, {0, 2}};
  Module model{context};
  at::Tensor input;
  Activation part;

  TestRank(const Layout& layout, int64_t text, int64_t image, const std::vector<std::string>& dense = {})
      : mesh(mesh_of(layout)),
        parameters(test_blueprint(), *open_weights({}, 0), mesh, {{DType::float32, true}, at::kCPU, dense}),
        input(at::arange(2 * (text + image) * kWidth, at::kDouble).square().sin().view({2, -1, kWidth})),
        part(shard_tokens(mesh, {input, true, Tokens{{{text}, {image}}}})) {}

  void expect_equals(const Activation& result, const at::Tensor& expected) {
    const at::Tensor whole = gather_tokens(mesh, result).values;
    EXPECT_TRUE(whole.sizes() == expected.sizes() && whole.allclose(expected, 0, kTolerance));
  }

  void expect_plain_attention(const at::Tensor& mask) {
    Qkv qkv = operators.project_qkv({model["q"], model["k"], model["v"]}, part);
    for (Activation& each : qkv) each = split_heads(each, kWidth / kHeads);
    expect_equals(linear(model["out"], attention(model, qkv, mask)), plain_attention(input, mask));
  }
};

class ParallelLayer : public testing::TestWithParam<Layout> {};

TEST_P(ParallelLayer, HoldsOnlyItsShareOfTokensAndWeights) {
  const Layout& layout = GetParam();
  TestRank local(layout, 8, 16);
  EXPECT_EQ(local.part.values.size(1), 24 / (layout.ranks() / (layout.tp_sequence ? 1 : layout.tp)));
  EXPECT_EQ(local.parameters.linear("q").weight.size(0), kWidth / layout.tp);
  EXPECT_EQ(local.parameters.linear("out").weight.size(1), kWidth / layout.tp);
  local.expect_equals(local.part, local.input);
}

TEST_P(ParallelLayer, LinearsMatchWholeMatmuls) {
  for (const std::vector<std::string>& dense : {std::vector<std::string>{}, {"up"}, {"down"}, {"*"}}) {
    TestRank local(GetParam(), 3, 7, dense);
    local.expect_equals(linear(local.model["gathered"], local.part), plain_linear("gathered", local.input));
    local.expect_equals(linear(local.model["down"], linear(local.model["up"], local.part)),
                        plain_linear("down", plain_linear("up", local.input)));
  }
}

TEST_P(ParallelLayer, AttentionMatchesASoftmaxOverAllKeys) {
  // Even; uneven; ranks with no text; ranks with no token at all.
  for (const auto& [text, image] : {std::pair{4, 8}, {5, 7}, {1, 6}, {1, 1}}) {
    for (const char* patch : {"none", "fused_qkv", "math_attention"}) {
      SCOPED_TRACE(fmt::format("{} text and {} image tokens, patch {}", text, image, patch));
      TestRank local(GetParam(), text, image);
      apply_patches({patch}, local.operators);
      local.expect_plain_attention({});
      // Sample 0 has holes. Sample 1 has one real key, so every other ring block is all padding.
      const at::Tensor positions = at::arange(text + image);
      local.expect_plain_attention(at::stack({positions % 3 != 1, positions == text + image - 1}));
      EXPECT_EQ(local.mesh.collectives() > 0, GetParam().ranks() > 1);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Layouts, ParallelLayer,
                         testing::Values(Layout{}, Layout{.tp = 2}, Layout{.tp = 4},
                                         Layout{.tp = 4, .tp_sequence = true}, Layout{.sp = 4},
                                         Layout{.ulysses = 4}, Layout{.ring = 4},
                                         Layout{.ring = 2, .ulysses = 2}, Layout{.ulysses = 2, .sp = 2},
                                         Layout{.ulysses = 2, .tp = 2}, Layout{.sp = 2, .tp = 2},
                                         Layout{.ring = 2, .tp = 2, .tp_sequence = true}),
                         [](const auto& test) {
                           std::string name = "with_" + layout_label(test.param);
                           std::ranges::replace_if(name, [](char c) { return c == '=' || c == ','; }, '_');
                           return name;
                         });

}  // namespace
}  // namespace lockstep
