// The sums of a tap's shards must give the figures of the assembled tap.

#include "compare/sharded_tap.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "compare/array_math.h"
#include "unit/arrays.h"

namespace lockstep {
namespace {

using EditValues = std::function<void(std::vector<double>&)>;

// Two samples of [6 text and 40 image tokens, 520 channels]. The text has 2 and 4 real tokens, and 1 is
// trimmed.
constexpr int64_t kShardedTokens = 45;
constexpr int64_t kShardedWidth = 520;

struct ShardedFixture {
  Placement placement{0, {}, {{1, {{5, 1, {2, 4}, true}, {40}}}}};
  Array whole;
  Array exact;
  Array rounded;

  ShardedFixture(DType dtype, const EditValues& edit_all, const EditValues& edit_variant) {
    const Shape shape{2, kShardedTokens, kShardedWidth};
    std::mt19937 engine(3);
    std::normal_distribution<double> normal;
    std::vector<double> values(element_count(shape));
    for (double& value : values) value = normal(engine);
    edit_all(values);
    exact = array_of(values, dtype == DType::float32 ? DType::float64 : DType::float32, shape);
    rounded = exact.cast(dtype);
    for (double& value : values) value *= 1 + (epsilon_of(dtype) * normal(engine));
    edit_variant(values);
    whole = array_of(values, dtype, shape);
  }

  SampleView view(const Array& batch, int64_t sample) const { return {batch, placement, 2, sample}; }

  Figures assembled(int64_t sample, const Tolerance& tolerance) const {
    const auto real = [&](const Array& batch) {
      return view(batch, sample).real_part(view(batch, sample).values());
    };
    Figures figures = measure(real(rounded), real(whole), real(exact), tolerance);
    figures.worst_index = view(whole, sample).padded_index(figures.worst_index);
    return figures;
  }

  Figures by_shards(const std::vector<Region>& regions, int64_t sample, const Tolerance& tolerance) const {
    std::vector<RankPiece> pieces;
    for (const Region& region : regions) {
      TapPiece piece{"tap", {0, 2}, placement, take_region(whole, region)};
      for (int axis = 0; axis < 3; ++axis)
        piece.placement.shards.push_back({axis, whole.shape()[axis], region[axis]});
      pieces.push_back({static_cast<int>(pieces.size()), piece});
    }
    const SampleShards where =
        shards_of_sample(pieces[0].piece, outline_of(pieces).versions.at(0), sample).value();
    const auto run = [&](const Pass& pass) {
      std::optional<PassSums> all;
      for (const SampleShard& shard : where.shards) {
        const PassSums own =
            run_on_part(part_of(where, shard, pieces[shard.rank].piece.values, view(rounded, sample).values(),
                                view(exact, sample).values()),
                        pass);
        all ? all->add(own) : void(all = own);
      }
      return all.value();
    };
    Figures figures = measure({where.measured, whole.dtype(), whole.dtype(), true, run}, tolerance, true);
    figures.worst_index = where.stored_index(figures.worst_index);
    return figures;
  }
};

std::vector<std::vector<Region>> shardings() {
  const std::vector<Range> batch{{0, 2}};
  const std::vector<Range> tokens{{0, kShardedTokens}};
  const std::vector<Range> channels{{0, kShardedWidth}};
  return {
      {{batch, {{0, 3}}, channels}, {batch, {{3, 30}}, channels}, {batch, {{30, 45}}, channels}},
      // Zigzag, with one rank's chunks the other way round.
      {{batch, {{34, 45}, {0, 11}}, channels}, {batch, {{11, 34}}, channels}},
      {{batch, tokens, {{0, 3}}}, {batch, tokens, {{3, 261}}}, {batch, tokens, {{261, 520}}}},
      {{{{0, 1}}, tokens, channels}, {{{1, 2}}, tokens, channels}},
      std::vector<Region>(3, {batch, tokens, channels}),
      // Each half of the channels is on two ranks.
      {{batch, tokens, {{0, 260}}},
       {batch, tokens, {{260, 520}}},
       {batch, tokens, {{0, 260}}},
       {batch, tokens, {{260, 520}}}},
  };
}

void expect_same_figures(const Figures& found, const Figures& expected) {
  const auto exact = [](const Figures& each) {
    return std::tuple(each.elements, each.mismatched, each.worst_index, each.new_not_finite,
                      each.max_difference, each.median_difference, each.variant.min, each.variant.not_finite,
                      each.reference.max);
  };
  EXPECT_EQ(exact(found), exact(expected));
  for (const auto figure : {&Figures::mean_difference, &Figures::relative_error, &Figures::reference_error,
                            &Figures::noise_ratio})
    EXPECT_NEAR(found.*figure / expected.*figure, 1, 1e-9);
}

void expect_same_in_all_shardings(const EditValues& edit_all, const EditValues& edit_variant,
                                  Rule rule = Rule::calibrated) {
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const ShardedFixture tap(dtype, edit_all, edit_variant);
    const Tolerance tolerance = tolerance_for({.rule = rule}, dtype, dtype);
    for (const std::vector<Region>& regions : shardings()) {
      for (const int64_t sample : {0, 1})
        expect_same_figures(tap.by_shards(regions, sample, tolerance), tap.assembled(sample, tolerance));
    }
  }
}

void leave_alone(std::vector<double>& /*values*/) {}

void add_outlier_channel(std::vector<double>& values) {
  for (size_t i = 7; i < values.size(); i += kShardedWidth) values[i] *= 3000;
}

void add_mask(std::vector<double>& values) {
  for (size_t i = 0; i < values.size(); i += 977) values[i] = -1e9;
}

TEST(ShardedTap, GivesTheFiguresOfTheWhole) {
  expect_same_in_all_shardings(leave_alone, leave_alone);
  expect_same_in_all_shardings(leave_alone, leave_alone, Rule::bitwise);
}

TEST(ShardedTap, ScalesOutliersAndMasksAsTheWholeDoes) {
  const auto spoil = [](std::vector<double>& values) { values[values.size() - 9] += 0.5; };
  expect_same_in_all_shardings(add_outlier_channel, spoil);
  expect_same_in_all_shardings(add_mask, spoil);
}

TEST(ShardedTap, FindsAWrongRowAndTheFirstNaN) {
  expect_same_in_all_shardings(leave_alone, [](std::vector<double>& values) {
    for (int64_t column = 0; column < kShardedWidth; ++column) values[(20 * kShardedWidth) + column] *= 1.1;
  });
  expect_same_in_all_shardings(leave_alone, [](std::vector<double>& values) {
    for (const int64_t index : {(9 * kShardedWidth) + 400, (40 * kShardedWidth) + 1})
      values[index] = std::nan("");
  });
}

TEST(ShardedTap, HasNoOutlineIfShardsOverlapOrLeaveAGap) {
  for (const int64_t start : {1, 3}) {
    const auto piece = [](int64_t first) {
      return TapPiece{
          "tap", {0, 1}, {{}, {{0, 5, {{first, first + 2}}}}}, Array(DType::float32, {2}, nullptr)};
    };
    EXPECT_TRUE(outline_of({{0, piece(0)}, {1, piece(start)}}).versions.empty());
  }
}

TEST(ScaledError, IsBitIdenticalOnEveryInstructionSet) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    const ShardedFixture tap(dtype, add_outlier_channel, leave_alone);
    const Tolerance tolerance = tolerance_for({}, dtype, dtype);
    const Figures found = measure(tap.rounded, tap.whole, tap.exact, tolerance);
    for (const InstructionSet& set : instruction_sets()) {
      const Figures other = measure(tap.rounded, tap.whole, tap.exact, tolerance, {.scan = set.scan});
      // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the results must be bit-identical.
      EXPECT_EQ(std::memcmp(&other, &found, sizeof found), 0) << set.name;
    }
  }
}

}  // namespace
}  // namespace lockstep
