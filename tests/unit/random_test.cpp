#include "inputs/random.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "inputs/weight_role.h"
#include "unit/arrays.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

constexpr int64_t kCount = 40'000;
// Five standard errors of a mean of kCount values of deviation 1.
constexpr double kSamplingError = 0.025;

std::vector<double> normals(const RandomStream& stream, int64_t first = 0) {
  const Array values(DType::float32, {kCount});
  stream.normal(first, 0, 1, values.as<float>());
  return numbers_in(values);
}

double mean_of(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double covariance(const std::vector<double>& a, const std::vector<double>& b) {
  const double products = std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  return (products / static_cast<double>(a.size())) - (mean_of(a) * mean_of(b));
}

double deviation_of(const std::vector<double>& values) { return std::sqrt(covariance(values, values)); }

// Stored baselines depend on these numbers.
TEST(Random, ValuesNeverChange) {
  const RandomStream stream(42, "hidden_states", 1);
  std::vector<float> floats(4);
  stream.normal(0, 0, 1, floats);
  EXPECT_THAT(floats, ElementsAre(0.9312689F, -0.8144594F, -0.056126017F, -0.26148412F));
  stream.uniform(0, 0, 1, floats);
  EXPECT_THAT(floats, ElementsAre(0.5534791F, 0.62111324F, 0.21697716F, 0.74476457F));
  std::vector<int64_t> integers(4);
  stream.integers(0, 0, 1000, integers);
  EXPECT_THAT(integers, ElementsAre(945, 363, 754, 766));
  EXPECT_THAT(numbers_in(random_weight(42, "proj.weight", {2, 2}, DType::float32)),
              ElementsAre(0.47126234F, 0.85615176F, -0.7482555F, -0.6797041F));
}

TEST(Random, NormalsFollowTheErrorFunction) {
  const std::vector<double> values = normals({0, "x", 0});
  EXPECT_NEAR(mean_of(values), 0, kSamplingError);
  EXPECT_NEAR(deviation_of(values), 1, kSamplingError);
  for (const double edge : {-3.0, -2.0, -1.0, -0.25, 0.5, 1.5, 3.0}) {
    const double expected = std::erfc(-edge / std::numbers::sqrt2) / 2;
    const auto below = std::ranges::count_if(values, [&](double value) { return value < edge; });
    EXPECT_NEAR(static_cast<double>(below) / kCount, expected,
                kSamplingError * std::sqrt(expected * (1 - expected)));
  }
}

TEST(Random, SeedsNamesSamplesAndNeighboursAreUncorrelated) {
  const std::vector<std::vector<double>> streams{
      normals({0, "ab", 0}),  normals({1, "ab", 0}),    normals({0, "ab", 1}),
      normals({1, "ab", 1}),  normals({0, "ba", 0}),    normals({0, "abb", 0}),
      normals({-1, "ab", 0}), normals({0, "ab", 0}, 1), normals({0, "ab", RandomStream::kSharedInput})};
  for (size_t i = 0; i < streams.size(); ++i) {
    for (size_t j = 0; j < i; ++j)
      EXPECT_NEAR(covariance(streams[i], streams[j]), 0, kSamplingError) << i << ", " << j;
  }
  const Array pairs = random_weight(0, "w", {kCount, 2}, DType::float32);
  EXPECT_NEAR(2 * covariance(numbers_in(pairs.take(1, {{0, 1}})), numbers_in(pairs.take(1, {{1, 2}}))), 0,
              kSamplingError);
}

TEST(Random, IntegersCoverExactlyTheirRange) {
  std::vector<int64_t> values(1000);
  RandomStream(0, "x", 0).integers(0, -2, 2, values);
  EXPECT_THAT(std::set(values.begin(), values.end()), ElementsAre(-2, -1, 0, 1));
}

TEST(RandomWeight, IsScaledByItsRole) {
  const auto made = [](const std::string& name, const Shape& shape) {
    return numbers_in(random_weight(3, name, shape, DType::float32));
  };
  EXPECT_NEAR(deviation_of(made("linear.weight", {100, 400})) * 20, 1, kSamplingError);
  EXPECT_NEAR(mean_of(made("linear.weight", {100, 400})) * 20, 0, kSamplingError);
  EXPECT_NEAR(deviation_of(made("conv.weight", {400, 4, 5, 5})) * 10, 1, kSamplingError);
  EXPECT_NEAR(deviation_of(made("linear.bias", {kCount})), 0.2, 0.01);
  EXPECT_NEAR(mean_of(made("linear.bias", {kCount})), 0, 0.01);
  EXPECT_NEAR(deviation_of(made("norm.weight", {kCount})), 0.29, 0.01);
  EXPECT_NEAR(mean_of(made("norm.weight", {kCount})), 1, 0.01);
}

TEST(RandomWeight, StackedMatricesAreScaledLikeOneMatrixInEitherOrder) {
  for (const Shape& shape : {Shape{4, 200, 50}, Shape{4, 50, 200}}) {
    const Array stack = random_weight_as(WeightRole::stacked_matrices, 3, "w", shape, DType::float32);
    EXPECT_NEAR(deviation_of(numbers_in(stack)) * 10, 1, kSamplingError);
  }
}

TEST(RandomWeight, StacksAreToldFromKernelsAndTables) {
  const auto is_stack = [](const char* name, const Shape& shape, bool in_convolution = false) {
    return parameter_role(name, shape, in_convolution) == WeightRole::stacked_matrices;
  };
  EXPECT_TRUE(is_stack("mlp.experts.gate_up_proj", {8, 128, 32}));
  EXPECT_TRUE(is_stack("w1", {4, 16, 64}));
  EXPECT_TRUE(is_stack("experts.w1", {4, 16, 5}));
  EXPECT_FALSE(is_stack("experts.0.mix.weight", {16, 16, 16}, true));
  EXPECT_FALSE(is_stack("filters", {16, 16, 3}));
  EXPECT_FALSE(is_stack("latents", {1, 16, 64}));
  EXPECT_FALSE(is_stack("pos_embed", {4, 16, 64}));
  EXPECT_FALSE(is_stack("experts.scale", {8, 1, 32}));
  EXPECT_FALSE(is_stack("experts.weight", {8, 32}));
}

TEST(RandomWeight, EqualsTheRoundedFloat32Weight) {
  const Array wide = random_weight(1, "w", {9, 301}, DType::float32);
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float64}) {
    EXPECT_TRUE(same_bits(random_weight(1, "w", {9, 301}, dtype), wide.cast(dtype))) << name_of(dtype);
  }
}

TEST(RandomWeight, AShardIsASliceOfTheWhole) {
  const Shape shape{5, 7, 333};
  const Array whole = random_weight(1, "w", shape, DType::bfloat16);
  for (int axis = 0; axis < 3; ++axis) {
    for (int rank = 0; rank < 4; ++rank) {
      const Shard shard{axis, shape[axis], split_segments({2, shape[axis] - 2}, 4, rank)};
      EXPECT_TRUE(
          same_bits(random_weight(1, "w", shape, DType::bfloat16, shard), whole.take(axis, shard.held)));
    }
  }
  EXPECT_THROW(random_weight(1, "w", shape, DType::float32, Shard{0, 5, {{4, 6}}}), std::logic_error);
}

TEST(RandomWeight, GeneratesOnlyTheShardOfAHugeWeight) {
  constexpr int64_t kRows = int64_t{1} << 40;
  const Array last =
      random_weight(0, "w", {kRows, 256}, DType::float32, Shard{0, kRows, {{kRows - 1, kRows}}});
  EXPECT_EQ(last.shape(), (Shape{1, 256}));
  // This row's index differs only in its upper bits.
  constexpr int64_t kFewer = int64_t{1} << 32;
  EXPECT_FALSE(same_bits(
      last, random_weight(0, "w", {kRows, 256}, DType::float32, Shard{0, kRows, {{kFewer - 1, kFewer}}})));
}

}  // namespace
}  // namespace lockstep
