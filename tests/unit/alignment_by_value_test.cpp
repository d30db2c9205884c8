// Layouts that only the values show, and faults that such a search must not explain away.

#include <gmock/gmock.h>

#include "core/tap_key.h"
#include "unit/alignment_fixture.h"

namespace lockstep::alignment_test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

Pieces zigzag(const Array& values, int ranks = 2) {
  const Pieces chunks = split(values, 1, 2 * ranks);
  Pieces pieces;
  for (int rank = 0; rank < ranks; ++rank)
    pieces.push_back(concat({chunks[rank], chunks[(2 * ranks) - 1 - rank]}, 1));
  return pieces;
}

Pieces striped(const Array& values) {
  std::array<std::vector<Range>, 2> tokens;
  for (int64_t i = 0; i < values.shape()[1]; ++i) tokens.at(i % 2).push_back({i, i + 1});
  return {values.take(1, tokens[0]), values.take(1, tokens[1])};
}

class ByValue : public AlignmentTest {
 protected:
  // Adds a tap of 16 tokens in zigzag over a ring of two, and returns its values.
  Array add_zigzag(const std::string& name) {
    scenario.layout = {.ring = 2};
    const Array hidden = random({samples, 16, 16});
    add(name, hidden, zigzag(hidden));
    return hidden;
  }
  // A call that only the engine makes.
  void add_call(const std::string& module, int call, Pieces pieces) {
    scenario.taps.push_back({TapKey{module, call}.name(), {}, std::move(pieces)});
  }
  void add_wrong_output() {
    add("output", random({samples, 8, 16}), replicate(random({samples, 8, 16}), scenario.layout.ranks()));
  }
};

INSTANTIATE_TEST_SUITE_P(Alignment, ByValue, testing::Values(DType::float32, DType::bfloat16), dtype_name);

TEST_P(ByValue, DescribesEachMapInAFewWords) {
  scenario.layout = {.ring = 2};
  const auto add_as = [&](const std::string& name, int64_t tokens, const auto& distribute) {
    const Array hidden = random({1, tokens, 16});
    add(name, hidden, distribute(hidden));
  };
  add_as("zigzag", 16, [](const Array& all) { return zigzag(all); });
  add_as("striped", 18, striped);
  add_as("text", 26,
         [](const Array& all) { return Pieces{all.take(1, {{0, 16}}), all.take(1, {{0, 6}, {16, 26}})}; });
  add_as("filler", 21, [&](const Array& all) { return zigzag(concat({all, random({1, 3, 16})}, 1)); });
  add_as("fused", 7, [](const Array& all) { return split_joint(all, 2, {8, 8}, 2); });
  expect_all_agree();
  const std::map<std::string, std::string> expected{{"zigzag", "zigzag over ring"},
                                                    {"striped", "striped over ring"},
                                                    {"text", "ring: split on axis 1 as 6 replicated+20"},
                                                    {"filler", "zigzag over ring; filler rows"},
                                                    {"fused", "ring: split on axis 2 as 8+8"}};
  EXPECT_EQ(decisions().inferred, expected);
}

TEST_P(ByValue, FindsATokenOrderTogetherWithChannelsHeadsOrSums) {
  scenario.layout = {.ring = 2, .tp = 2};
  samples = 2;
  const Array fused = random({2, 16, 48});
  add("qkv", fused,
      for_each_piece(zigzag(fused), [](const Array& part) { return split_joint(part, 2, {32, 8, 8}, 2); }));
  const Array heads = random({2, 16, 4, 8});
  add("norm_q", heads, for_each_piece(zigzag(heads), [](const Array& part) { return split(part, 2, 2); }));
  add("down", fused, for_each_piece(zigzag(fused), [&](const Array& part) { return partial_sums(part, 2); }));
  expect_all_agree();
}

TEST_P(ByValue, FindsOverlappingTilesOfAnImage) {
  const Array image = random({1, 8, 10, 10});
  int call = 0;
  for (const Range rows : {Range{0, 6}, Range{4, 10}}) {
    for (const Range columns : {Range{0, 6}, Range{4, 10}})
      add_call("conv", ++call, {image.take(2, {rows}).take(3, {columns})});
  }
  scenario.taps.front().reference = {image};
  expect_all_agree();
}

TEST_P(ByValue, JoinsDecodeStepsAndMicroBatchesWhateverMayWaitInMemory) {
  for (const size_t budget : {size_t{0}, size_t{3000}, size_t{1} << 20U}) {
    scenario = {.budget_bytes = budget};
    samples = 2;
    const Array hidden = random({2, 8, 16});
    const Pieces steps = split_sizes(hidden, 1, {5, 1, 1, 1});
    add("decoded", hidden, {steps[0]});
    add("micro", hidden, {hidden.take(0, {{0, 1}})});
    for (int step = 1; step < 4; ++step) add_call("decoded", step + 1, {steps[step]});
    add_call("micro", 2, {hidden.take(0, {{1, 2}})});
    expect_all_agree();
  }
}

TEST_P(ByValue, SplitsOneCallIntoTheReferencesTwo) {
  const Array both = random({2, 8, 16});
  add("block", both.take(0, {{1, 2}}), {both});
  add("block#2", both.take(0, {{0, 1}}), {});
  expect_all_agree();
}

TEST_P(ByValue, TakesOneCallForTwoEqualOnesOfTheReference) {
  scenario.layout.set_degree("cfg", 2);
  const Array hidden = random({1, 8, 16});
  add("embed", hidden, replicate(hidden, 2));
  add("embed#2", hidden, {});
  expect_all_agree();
}

TEST_P(ByValue, IsNotMisledByFillerThatFirstEqualsRealRows) {
  scenario.layout = {.ring = 2};
  const Array embedded = random({1, 13, 16});
  add("embed", embedded, zigzag(embedded.take(1, {{0, 13}, {0, 1}, {0, 1}, {0, 1}})));
  const Array hidden = random({1, 13, 16});
  add("attn", hidden, zigzag(concat({hidden, random({1, 3, 16})}, 1)));
  expect_all_agree();
}

TEST_P(ByValue, FindsRoutedRowsInABufferOfTheReferencesSize) {
  scenario.layout.set_degree("ep", 2);
  const Array routed = random({1, 12, 16});
  add("act", routed,
      {concat({routed.take(1, {{0, 5}}), filled({1, 7, 16}, 0)}, 1),
       concat({routed.take(1, {{5, 12}}), filled({1, 5, 16}, 0)}, 1)});
  expect_all_agree();
}

TEST_P(ByValue, TakesTheResultOfTheLastStageAndOfTheOnlyRankThatHasOne) {
  scenario.layout.set_degree("pp", 2);
  const Array hidden = random({1, 8, 16});
  add("layers.0", hidden, {hidden, Array()});
  add("model", hidden, {random({1, 8, 16}), hidden}).is_stage_result = true;
  add("output", hidden, {Array(), hidden});
  expect_all_agree();
  last_pieces()[1] = slightly_wrong(hidden);
  EXPECT_EQ(first_divergence(), "output sample 0 ranks [1]");
}

TEST_P(ByValue, ComparesEveryRankOfTheLastStage) {
  scenario.layout = {.tp = 2};
  scenario.layout.set_degree("pp", 2);
  const Array logits = random({1, 8, 16});
  add("output", logits, {Array(), Array(), logits, slightly_wrong(logits)}).is_stage_result = true;
  EXPECT_EQ(first_divergence(), "output sample 0 ranks [3]");
}

TEST_P(ByValue, ComparesTheRowsThatAVariantKeeps) {
  const Array logits = random({1, 8, 16});
  add("head", logits, {logits.take(1, {{7, 8}})});
  add_replicated("output");
  EXPECT_EQ(decisions().taps.at("head"), Decision::agrees);
  scenario.taps.front().pieces = {slightly_wrong(logits.take(1, {{7, 8}}))};
  EXPECT_NE(decisions().taps.at("head"), Decision::agrees);
}

TEST_P(ByValue, BlamesTheTapWhereRowsAreFirstMisplacedOrLost) {
  const std::vector<std::function<Pieces(const Array&)>> faults{
      [](const Array& all) { return split(all, 1, 2); },
      [](const Array& all) { return Pieces{zigzag(all)[1], zigzag(all)[0]}; },
      [](const Array& all) { return replicate(zigzag(all)[0], 2); },
      [](const Array& all) { return zigzag(all.take(0, {{1, 2}, {0, 1}})); },
      [](const Array& all) { return zigzag(all.take(0, {{0, 1}, {0, 1}})); },
      [](const Array& all) { return zigzag(all.take(1, {{0, 15}, {14, 15}})); },
      [](const Array& all) { return zigzag(all.take(2, {{8, 16}, {0, 8}})); },
      [](const Array& all) { return Pieces{zigzag(all)[0], zigzag(all)[1].take(1, {{0, 7}})}; }};
  for (size_t i = 0; i < faults.size(); ++i) {
    scenario = {};
    samples = 2;
    add_zigzag("block.norm");
    for (const char* name : {"block.attn.out", "block.attn"}) {
      const Array hidden = add_zigzag(name);
      last_pieces() = faults[i](hidden);
    }
    add_wrong_output();
    EXPECT_THAT(first_divergence(), StartsWith("block.attn.out ")) << "fault " << i;
  }
}

TEST_P(ByValue, BlamesACallThatRepeatsAnEarlierOne) {
  const Array first = add_zigzag("block");
  add_zigzag("block#2");
  last_pieces() = zigzag(first);
  add_wrong_output();
  EXPECT_THAT(first_divergence(), StartsWith("block#2 "));
}

TEST_P(ByValue, BlamesAStaleMicroBatchWhateverMayWaitInMemory) {
  for (const size_t budget : {size_t{0}, size_t{1} << 20U}) {
    scenario = {.budget_bytes = budget};
    samples = 3;
    const Array hidden = random({3, 8, 16});
    add("stage", hidden, {hidden.take(0, {{0, 1}})});
    add_call("stage", 2, {hidden.take(0, {{0, 1}})});
    add_call("stage", 3, {hidden.take(0, {{1, 2}})});
    add_wrong_output();
    EXPECT_THAT(first_divergence(), StartsWith("stage ")) << "budget " << budget;
  }
}

TEST_P(ByValue, FindsTheRowsOfAnUncachedReferenceInEarlierCalls) {
  const Array hidden = random({1, 8, 16});
  const Pieces steps = split_sizes(hidden, 1, {5, 1, 1, 1});
  for (int step = 0; step < 4; ++step)
    add(TapKey{"attn", step + 1}.name(), hidden.take(1, {{0, 5 + step}}), {steps[step]});
  expect_all_agree();
  scenario.taps.pop_back();
  scenario.taps[2].pieces = {random({1, 1, 16})};
  scenario.taps[3].pieces = {random({1, 1, 16})};
  add_wrong_output();
  EXPECT_EQ(first_divergence(), "attn#3 sample 0 ranks [0]");
}

TEST_P(ByValue, BlamesAWrongCopyOfReplicatedText) {
  scenario.layout = {.ulysses = 2};
  for (const char* name : {"norm", "attn"}) {
    const Array joint = random({1, 26, 16});
    add(name, joint, {joint.take(1, {{0, 16}}), joint.take(1, {{0, 6}, {16, 26}})});
  }
  last_pieces()[1] = concat({random({1, 6, 16}), last_pieces()[1].take(1, {{6, 16}})}, 1);
  EXPECT_EQ(first_divergence(), "attn sample 0 ranks [1]");
}

TEST_P(ByValue, AllowsAnotherOrderIfTheOutputAgrees) {
  add_zigzag("norm");
  const Array hidden = add_zigzag("attn");
  last_pieces() = striped(hidden);
  expect_all_agree();
}

TEST_P(ByValue, DoesNotBlameAnotherOrderForALaterFault) {
  for (const char* block : {"blocks.0", "blocks.1"}) {
    add_zigzag(block + std::string(".norm"));
    const Array hidden = add_zigzag(block + std::string(".mlp.act"));
    last_pieces() = striped(hidden);
    add_zigzag(block + std::string(".mlp"));
  }
  last_pieces()[1] = random({1, 8, 16});
  EXPECT_EQ(first_divergence(), "blocks.1.mlp sample 0 ranks [1]");
}

TEST_P(ByValue, SaysBetweenWhichTapsAFaultLies) {
  add_zigzag("norm");
  add("unrelated", random({1, 8, 16}), {random({3, 5}), random({3, 5})});
  add("skipped", random({1, 8, 16}), {});
  add_wrong_output();
  EXPECT_THAT(first_divergence(), StartsWith("output "));
  EXPECT_THAT(decisions().detail, HasSubstr("between norm and this tap, as unrelated could not be aligned"));
  EXPECT_THAT(decisions().detail, HasSubstr("only the reference ran skipped"));
}

TEST_P(ByValue, HoldsAStatedOrderAndReplicatedSegment) {
  const Array hidden = random({1, 20, 16});
  const auto with_text = [&](const Array& image) {
    return Pieces{concat({hidden.take(1, {{0, 4}}), image}, 1)};
  };
  const Array image = hidden.take(1, {{4, 20}});
  const std::map<Spread::Order, Pieces> orders{{Spread::Order::contiguous, split(image, 1, 2)},
                                               {Spread::Order::zigzag, zigzag(image)},
                                               {Spread::Order::striped, striped(image)}};
  for (const auto& [stated, unused] : orders) {
    for (const auto& [actual, shards] : orders) {
      scenario = {.layout = {.ring = 2},
                  .stated = {{"output", {{"ring", {Spread::Kind::shard, 1, {1, 4}, stated, {0}}}}}}};
      add("output", hidden, for_each_piece(shards, with_text));
      EXPECT_EQ(decisions().taps.at("output"), stated == actual ? Decision::agrees : Decision::diverges);
    }
    last_pieces() = for_each_piece(orders.at(stated), with_text);
    last_pieces()[1] = concat({random({1, 4, 16}), orders.at(stated)[1]}, 1);
    EXPECT_EQ(first_divergence(), "output sample 0 ranks [1]");
  }
}

}  // namespace
}  // namespace lockstep::alignment_test
