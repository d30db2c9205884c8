// Faulty engines: alignment must not explain the fault away, or blame another module or rank for it.

#include <gmock/gmock.h>

#include "unit/alignment_fixture.h"

namespace lockstep::alignment_test {
namespace {

using testing::StartsWith;

using FaultyEngine = AlignmentTest;
INSTANTIATE_TEST_SUITE_P(Alignment, FaultyEngine, testing::Values(DType::float32, DType::bfloat16),
                         dtype_name);

TEST_P(FaultyEngine, HasOneWrongShard) {
  for (const int axis : {1, 2}) {
    scenario = {.layout = {.tp = 4}};
    const Array hidden = random({1, 16, 32});
    Pieces& pieces = add("mlp", hidden, split(hidden, axis, 4)).pieces;
    pieces[2] = slightly_wrong(pieces[2]);
    EXPECT_EQ(first_divergence(), "mlp sample 0 ranks [2]") << "axis " << axis;
  }
}

TEST_P(FaultyEngine, HasOneWrongRankAmongTwoLayoutAxes) {
  scenario.layout = {.sp = 2, .tp = 2};
  const Array hidden = random({1, 16, 16});
  add("mlp", hidden,
      for_each_piece(split(hidden, 1, 2), [](const Array& part) { return split(part, 2, 2); }));
  last_pieces()[1] = slightly_wrong(last_pieces()[1]);
  EXPECT_EQ(first_divergence(), "mlp sample 0 ranks [1]");
}

TEST_P(FaultyEngine, HasOneWrongRankInAJointSequence) {
  scenario.layout = {.ulysses = 2};
  const Array before = random({1, 26, 16});
  add("norm", before, split_joint(before, 1, {6, 20}, 2));
  const Array joint = random({1, 26, 16});
  add("attn", joint, split_joint(joint, 1, {6, 20}, 2));
  last_pieces()[1] = slightly_wrong(last_pieces()[1]);
  EXPECT_EQ(first_divergence(), "attn sample 0 ranks [1]");
}

TEST_P(FaultyEngine, HasADriftingReplica) {
  for (const char* name : {"norm", "output"}) {
    scenario = {.layout = {.tp = 4}};
    add_replicated(name);
    last_pieces()[3] = slightly_wrong(last_pieces()[3]);
    EXPECT_EQ(first_divergence(), std::string(name) + " sample 0 ranks [3]");
  }
}

TEST_P(FaultyEngine, HasAWrongTermInAPartialSum) {
  scenario.layout = {.tp = 2};
  const Array sum = random({1, 8, 16});
  add("down", sum, partial_sums(sum, 2));
  last_pieces()[1] = slightly_wrong(last_pieces()[1]);
  EXPECT_THAT(first_divergence(), StartsWith("down "));
}

TEST_P(FaultyEngine, IsWrongOnOneDpRank) {
  scenario.layout = {.dp = 2, .tp = 2};
  samples = 4;
  add_replicated("norm");
  last_pieces()[3] = slightly_wrong(last_pieces()[3]);
  EXPECT_EQ(first_divergence(), "norm sample 2 ranks [3]");
}

TEST_P(FaultyEngine, GathersTheOutputInTheWrongOrder) {
  scenario.layout = {.sp = 2};
  const Array hidden = random({1, 8, 16});
  const Pieces halves = split(hidden, 1, 2);
  add("block", hidden, halves);
  add("output", hidden, replicate(concat({halves[1], halves[0]}, 1), 2));
  EXPECT_EQ(first_divergence(), "output sample 0 ranks [0, 1]");
}

TEST_P(FaultyEngine, SwapsTheShardsOfAStatedOutput) {
  scenario.layout = {.sp = 4};
  scenario.stated = {{"output", {{"sp", shard(1)}}}};
  const Array hidden = random({1, 16, 16});
  add("output", hidden, split(hidden, 1, 4));
  std::swap(last_pieces()[1], last_pieces()[2]);
  EXPECT_EQ(first_divergence(), "output sample 0 ranks [1, 2]");
}

TEST_P(FaultyEngine, SwapsTheSamplesOfTheOutput) {
  samples = 2;
  const Array batch = random({2, 8, 16});
  add("output", batch, {batch.take(0, {{1, 2}, {0, 1}})});
  EXPECT_EQ(first_divergence(), "output sample 0 ranks [0]");
}

TEST_P(FaultyEngine, NeverReducesTheOutput) {
  scenario.layout = {.tp = 2};
  const Array sum = random({1, 8, 16});
  add("output", sum, partial_sums(sum, 2));
  EXPECT_EQ(first_divergence(), "output sample 0 ranks [0, 1]");
}

TEST_P(FaultyEngine, NeverGathersTheOutput) {
  scenario.layout = {.sp = 2};
  for (const int64_t tokens : {8, 9}) {
    scenario.taps.clear();
    const Array hidden = random({1, tokens, 16});
    add("output", hidden, split(hidden, 1, 2));
    EXPECT_THAT(first_divergence(), StartsWith("output ")) << tokens << " tokens";
  }
}

TEST_P(FaultyEngine, LeavesFillerInTheOutput) {
  scenario.layout = {.sp = 2};
  const Array hidden = random({1, 7, 16});
  add("output", hidden, replicate(concat({hidden, filled({1, 1, 16}, 0)}, 1), 2));
  EXPECT_THAT(first_divergence(), StartsWith("output "));
}

// The unreduced sum is a valid placement, so the fault shows in the module that uses it.
TEST_P(FaultyEngine, SkipsAReductionInsideTheModel) {
  scenario.layout = {.tp = 2};
  const Array sum = random({1, 8, 16});
  add("down", sum, partial_sums(sum, 2));
  add("norm", random({1, 8, 16}), {random({1, 8, 16}), random({1, 8, 16})});
  EXPECT_THAT(first_divergence(), StartsWith("norm "));
}

TEST_P(FaultyEngine, GoesWrongAfterTapsOfEveryPlacement) {
  scenario.layout = {.tp = 2};
  const Array hidden = random({1, 12, 32});
  add("zeros", filled({1, 12, 32}, 0), replicate(filled({1, 12, 16}, 0), 2));
  add("constant", filled({1, 12, 32}, 0.5), replicate(filled({1, 6, 32}, 0.5), 2));
  add("tokens", hidden, split(hidden, 1, 2));
  add("gate_up", hidden, split_joint(hidden, 2, {16, 16}, 2));
  add("down", hidden, partial_sums(hidden, 2));
  add("faulty", hidden, split(slightly_wrong(hidden), 2, 2));
  add_replicated("later", false);
  EXPECT_EQ(first_divergence(), "faulty sample 0 ranks [0, 1]");
  const Decisions found = decisions();
  for (const char* tap : {"zeros", "constant", "tokens", "gate_up", "down"})
    EXPECT_EQ(found.taps.at(tap), Decision::agrees) << tap;
  EXPECT_EQ(found.taps.at("later"), Decision::diverges);
}

TEST_P(FaultyEngine, DuplicatesOrZeroesAShard) {
  const Array hidden = random({1, 8, 16});
  const Array first_half = split(hidden, 1, 2)[0];
  for (const Array& second_half : {first_half, filled({1, 4, 16}, 0)}) {
    scenario = {.layout = {.sp = 2}};
    add("attn", hidden, {first_half, second_half});
    EXPECT_THAT(first_divergence(), StartsWith("attn "));
  }
}

// The values and the zeros add up to the reference, but an output is no partial sum.
TEST_P(FaultyEngine, ReturnsZerosOnOneRank) {
  scenario.layout = {.tp = 2};
  const Array hidden = random({1, 8, 16});
  add("output", hidden, {hidden, filled({1, 8, 16}, 0)});
  EXPECT_EQ(first_divergence(), "output sample 0 ranks [1]");
}

TEST_P(FaultyEngine, HasAWrongShardOfAConstantTap) {
  for (const double value : {0.0, 0.5}) {
    scenario = {.layout = {.sp = 2}};
    add("gate", filled({1, 8, 16}, value), {filled({1, 4, 16}, value), filled({1, 4, 16}, 0.75)});
    EXPECT_EQ(first_divergence(), "gate sample 0 ranks [1]") << value;
  }
}

TEST_P(FaultyEngine, HasAWrongTapThatDoesNotReachTheOutput) {
  scenario.layout = {.tp = 2};
  add_replicated("unused", false);
  add_replicated("output");
  EXPECT_NE(decisions().taps.at("unused"), Decision::agrees);
}

// Each tap is correct under some other placement, and the output agrees.
TEST_P(FaultyEngine, ContradictsAStatedPlacement) {
  const Array hidden = random({1, 8, 16});
  const std::vector<std::pair<Spread, Pieces>> contradictions{
      {{Spread::Kind::replicated}, partial_sums(hidden, 2)},
      {{Spread::Kind::partial}, replicate(hidden, 2)},
      {shard(2), split_joint(hidden, 2, {8, 8}, 2)},
      {shard(2, {1, 1}), split(hidden, 2, 2)}};
  for (const auto& [stated, pieces] : contradictions) {
    scenario = {.layout = {.tp = 2}, .stated = {{"mlp", {{"tp", stated}}}}};
    add("mlp", hidden, pieces);
    add_replicated("output");
    EXPECT_EQ(first_divergence(), "mlp sample 0 ranks [0, 1]");
  }
}

TEST_P(FaultyEngine, IsShardedOnAnotherAxisThanStated) {
  scenario = {.layout = {.tp = 2}, .stated = {{"mlp", {{"tp", shard(1)}}}}};
  const Array hidden = random({1, 8, 16});
  add("mlp", hidden, split(hidden, 2, 2));
  add_replicated("output");
  EXPECT_NE(decisions().taps.at("mlp"), Decision::agrees);
}

TEST_P(FaultyEngine, IsWrongInTheRealTokenNextToThePadding) {
  for (const bool on_left : {false, true}) {
    for (const bool trim : {false, true}) {
      scenario = {.padded = Dim{"text", 12, {8, 5}}, .trim = trim};
      samples = 2;
      const Array text = add_padded("text", on_left);
      const int64_t tokens = text.shape()[1];
      const int64_t token = on_left ? tokens - 5 : 4;
      std::ranges::fill(text.as<double>().subspan((tokens + token) * 16, 16), 0);
      last_pieces() = {text};
      EXPECT_EQ(first_divergence(), "text sample 1 ranks [0]") << "on_left " << on_left << ", trim " << trim;
    }
  }
}

TEST_P(FaultyEngine, IsWrongOnAnAxisThatOnlyHasThePaddedDimsLength) {
  scenario.padded = Dim{"text", 12, {8}};
  const Array image = random({1, 12, 16});
  add("output", image, {concat({image.take(1, {{0, 8}}), random({1, 4, 16})}, 1)});
  EXPECT_EQ(first_divergence(), "output sample 0 ranks [0]");
}

}  // namespace
}  // namespace lockstep::alignment_test
