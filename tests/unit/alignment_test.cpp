// Correct engines: their taps must be compared and must agree. Shapes are [batch, tokens, channels] unless a
// test says otherwise.

#include "unit/alignment_fixture.h"

namespace lockstep::alignment_test {
namespace {

using CorrectEngine = AlignmentTest;
INSTANTIATE_TEST_SUITE_P(Alignment, CorrectEngine, testing::Values(DType::float32, DType::bfloat16),
                         dtype_name);

TEST_P(CorrectEngine, RunsOnOneRank) {
  add_replicated("norm");
  expect_all_agree();
}

TEST_P(CorrectEngine, ReplicatesATap) {
  scenario.layout = {.tp = 4};
  add_replicated("norm");
  expect_all_agree();
}

TEST_P(CorrectEngine, ShardsTokensChannelsOrHeads) {
  scenario.layout = {.ulysses = 4};
  const Array hidden = random({1, 16, 16});
  add("tokens", hidden, split(hidden, 1, 4));
  add("channels", hidden, split(hidden, 2, 4));
  // [batch, heads, tokens, head size]
  const Array heads = random({1, 4, 8, 8});
  add("heads", heads, split(heads, 1, 4));
  expect_all_agree();
}

TEST_P(CorrectEngine, HasFewerKeyHeadsThanRanks) {
  scenario.layout = {.tp = 4};
  const Array keys = random({1, 2, 8, 16});
  add("keys", keys, for_each_piece(split(keys, 1, 2), [](const Array& head) { return replicate(head, 2); }));
  expect_all_agree();
}

TEST_P(CorrectEngine, HasUnevenOrEmptyShards) {
  scenario.layout = {.sp = 4};
  const Array hidden = random({1, 9, 16});
  add("tensor_split", hidden, split_sizes(hidden, 1, {3, 2, 2, 2}));
  add("chunk", hidden, split_sizes(hidden, 1, {3, 3, 3, 0}));
  add("irregular", hidden, split_sizes(hidden, 1, {0, 7, 0, 2}));
  expect_all_agree();
}

TEST_P(CorrectEngine, AppendsFillerTokensToShardEvenly) {
  scenario.layout = {.sp = 4};
  const Array hidden = random({1, 10, 16});
  const Array extended = concat({hidden, random({1, 2, 16})}, 1);
  add("before_split", hidden, replicate(extended, 4));
  add("after_split", hidden, split(extended, 1, 4));
  expect_all_agree();
}

TEST_P(CorrectEngine, HoldsPartialSums) {
  scenario.layout = {.tp = 4};
  const Array sum = random({1, 8, 16});
  add("down", sum, partial_sums(sum, 4));
  expect_all_agree();
}

TEST_P(CorrectEngine, UsesTwoLayoutAxes) {
  scenario.layout = {.sp = 2, .tp = 2};
  const Array hidden = random({1, 12, 16});
  const auto add_by_tokens = [&](const std::string& name, const auto& over_tp) {
    add(name, hidden, for_each_piece(split(hidden, 1, 2), over_tp));
  };
  add_by_tokens("replicated", [](const Array& part) { return replicate(part, 2); });
  add_by_tokens("channels", [](const Array& part) { return split(part, 2, 2); });
  add_by_tokens("tokens_again", [](const Array& part) { return split(part, 1, 2); });
  add_by_tokens("partial", [&](const Array& part) { return partial_sums(part, 2); });
  add("only_tp", hidden,
      for_each_piece(replicate(hidden, 2), [](const Array& all) { return split(all, 2, 2); }));
  expect_all_agree();
}

TEST_P(CorrectEngine, ShardsTextAndImageSeparately) {
  scenario.layout = {.ulysses = 2};
  const Array joint = random({1, 26, 16});
  add("text_first", joint, split_joint(joint, 1, {6, 20}, 2));
  add("uneven", joint, split_joint(joint, 1, {19, 7}, 2));
  add("contiguous", joint, split(joint, 1, 2));
  expect_all_agree();
}

TEST_P(CorrectEngine, ShardsEachPartOfAFusedProjection) {
  scenario.layout = {.tp = 2};
  const Array fused = random({1, 16, 48});
  add("gate_up", fused, split_joint(fused, 2, {24, 24}, 2));
  add("grouped_qkv", fused, split_joint(fused, 2, {32, 8, 8}, 2));
  expect_all_agree();
}

TEST_P(CorrectEngine, ShardsAJointSequenceAndItsChannels) {
  scenario.layout = {.ulysses = 2, .tp = 2};
  const Array joint = random({1, 24, 16});
  add("attn", joint,
      for_each_piece(split_joint(joint, 1, {8, 16}, 2), [](const Array& part) { return split(part, 2, 2); }));
  expect_all_agree();
}

TEST_P(CorrectEngine, RunsABatch) {
  scenario.layout = {.sp = 2};
  samples = 2;
  const Array hidden = random({2, 8, 16});
  add("batch_first", hidden, split(hidden, 1, 2));
  // The reference's samples are [frames, tokens, channels], and the batch is merged with the frames.
  const Array frames = random({6, 8, 16});
  add("frames", frames, split(frames, 1, 2));
  const Array sequence_first = random({8, 2, 16});
  scenario.taps.push_back({"sequence_first", split(sequence_first, 1, 2), split(sequence_first, 0, 2)});
  const Array rope = random({8, 16});
  scenario.taps.push_back({"shared_by_samples", replicate(rope, 2), split(rope, 0, 2)});
  expect_all_agree();
}

TEST_P(CorrectEngine, SplitsTheBatchUnevenlyOverDp) {
  scenario.layout = {.dp = 2, .tp = 2};
  samples = 3;
  const Array hidden = random({3, 8, 16});
  add("up", hidden, for_each_piece(split(hidden, 0, 2), [](const Array& part) { return split(part, 2, 2); }));
  add("down", hidden,
      for_each_piece(split(hidden, 0, 2), [&](const Array& part) { return partial_sums(part, 2); }));
  expect_all_agree();
}

TEST_P(CorrectEngine, HasOtherValuesInItsPadding) {
  for (const bool on_left : {false, true}) {
    for (const bool trim : {false, true}) {
      SCOPED_TRACE(testing::Message() << "on_left " << on_left << ", trim " << trim);
      scenario = {.layout = {.sp = 2}, .padded = Dim{"text", 12, {8, 5}}, .trim = trim};
      samples = 2;
      const Array text = add_padded("text", on_left);
      last_pieces() = split(text, 1, 2);
      const Array text_first = add_padded("text_first", on_left, 0, 16);
      last_pieces() = split_joint(text_first, 1, {text.shape()[1], 16}, 2);
      const Array image_first = add_padded("image_first", on_left, 16, 0);
      last_pieces() = split(image_first, 2, 2);
      const Array output = add_padded("output", on_left);
      last_pieces() = replicate(output, 2);
      expect_all_agree();
    }
  }
}

TEST_P(CorrectEngine, HasPaddingThatOnlyTheCaseLocates) {
  scenario = {.padded = Dim{"text", 12, {8, 5}}, .reference_runs_unpadded = false};
  scenario.stated = {{.glob = "output", .padding = StatedPlacement::Padding{1}}};
  samples = 2;
  const Array output = add_padded("output", false);
  last_pieces() = {output};
  expect_all_agree();
}

TEST_P(CorrectEngine, MatchesItsStatedPlacements) {
  scenario.layout = {.tp = 2};
  scenario.stated = {{"*.norm", {{"tp", {Spread::Kind::replicated}}}},
                     {"*.gate_up", {{"tp", shard(-1, {1, 1})}}},
                     {"*.down", {{"tp", {Spread::Kind::partial}}}},
                     {"output", {{"tp", shard(1)}}}};
  const Array hidden = random({1, 8, 16});
  add("mlp.norm", hidden, replicate(hidden, 2));
  add("mlp.gate_up", hidden, split_joint(hidden, 2, {8, 8}, 2));
  add("mlp.down", hidden, partial_sums(hidden, 2));
  add("output", hidden, split(hidden, 1, 2));
  expect_all_agree();
}

TEST_P(CorrectEngine, ReturnsAShardedDTensor) {
  scenario.layout = {.tp = 2};
  const Array logits = random({1, 8, 16});
  add("output", logits, split(logits, 2, 2)).declared = {{"tp", shard(2)}};
  expect_all_agree();
}

TEST_P(CorrectEngine, HasZerosConstantsAndRepeatedTokens) {
  scenario.layout = {.sp = 2};
  for (const double value : {0.0, 0.75}) {
    const Array constant = filled({1, 8, 16}, value);
    const std::string name = value == 0 ? "zeros" : "constant";
    add(name + ".replicated", constant, replicate(constant, 2));
    add(name + ".sharded", constant, split(constant, 1, 2));
  }
  const Array repeated = concat(replicate(random({1, 2, 16}), 4), 1);
  add("repeated", repeated, split(repeated, 1, 2));
  expect_all_agree();
}

TEST_P(CorrectEngine, OrdersItsTokensInAnUnusualWay) {
  scenario.layout = {.ring = 2};
  const Array hidden = random({1, 16, 16});
  const Pieces quarters = split(hidden, 1, 4);
  add("zigzag", hidden, {concat({quarters[0], quarters[3]}, 1), concat({quarters[1], quarters[2]}, 1)});
  add("reversed_ranks", hidden, {hidden.take(1, {{8, 16}}), hidden.take(1, {{0, 8}})});
  expect_all_agree();
}

TEST_P(CorrectEngine, SkipsAModuleOrReturnsSomethingUnrelatedFromIt) {
  scenario.layout = {.tp = 2};
  add("fused_away", random({1, 8, 16}), {});
  add("unrelated", random({1, 8, 16}), {random({3, 5}), random({3, 5})});
  add_replicated("output");
  const Decisions found = decisions();
  EXPECT_EQ(found.first_divergence, "none");
  EXPECT_EQ(found.taps.at("fused_away"), Decision::not_compared);
  EXPECT_EQ(found.taps.at("unrelated"), Decision::not_compared);
}

}  // namespace
}  // namespace lockstep::alignment_test
