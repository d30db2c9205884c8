#include "compare/comparison.h"

#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cases/tap_name.h"
#include "unit/arrays.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Two samples of the taps "a", "b" and "output": [1, 2, 3, 4] and [5, 6, 7, 8].
class Reference final : public StoredTaps {
 public:
  const std::vector<std::string>& order() const override { return order_; }
  std::optional<Array> tap(int64_t sample, const std::string& name) override {
    if (std::ranges::count(order_, name) == 0) return std::nullopt;
    return array_of({1, 2, 3, 4, 5, 6, 7, 8}, DType::float32, {2, 4}).take(0, {{sample, sample + 1}});
  }

 private:
  std::vector<std::string> order_{"a", "b", "output"};
};

// Both samples' values for some columns.
RankPiece piece(int rank, const std::vector<double>& values, const std::vector<Range>& columns = {{0, 4}}) {
  return {rank,
          {"", {0, 2}, {0, {{1, 4, columns}}}, array_of(values, DType::float32, {2, total_size(columns)})}};
}

RankPiece correct(int rank = 0) { return piece(rank, {1, 2, 3, 4, 5, 6, 7, 8}); }

struct Judged {
  Outcome outcome;
  std::vector<TapRow> rows;
};

// The taps come in the order given. Those of the reference that aren't given are correct.
Judged judged(std::vector<std::pair<std::string, std::vector<RankPiece>>> taps, const Check& check = {}) {
  Reference reference;
  for (const std::string& name : reference.order()) {
    if (std::ranges::none_of(taps, [&](const auto& tap) { return tap.first == name; }))
      taps.push_back({name, {correct()}});
  }
  Comparison comparison({check, DType::float32, 2}, reference, &reference);
  for (auto& [name, pieces] : taps) {
    for (RankPiece& each : pieces) each.piece.name = name;
    if (!pieces.empty()) comparison.enter(comparison.assess(pieces[0].piece, assemble(pieces)));
  }
  const Outcome outcome = comparison.finish();
  return {outcome_from_json(to_json(outcome)), comparison.rows()};
}

std::string divergence_of(const Judged& result) {
  const std::optional<Divergence>& found = result.outcome.divergence;
  return found ? fmt::format("{} sample {} ranks {}", found->tap, found->sample, found->ranks) : "none";
}

TEST(Comparison, PutsSegmentedShardsBackInOrder) {
  const Judged result = judged({{"a",
                                 {piece(0, {1, 3, 5, 7}, {{0, 1}, {2, 3}}),
                                  piece(1, {2, 4, 6, 8}, {{1, 2}, {3, 4}}), piece(2, {}, {})}}});
  EXPECT_EQ(divergence_of(result), "none");
  EXPECT_EQ(result.outcome.compared, 3);
}

TEST(Comparison, NotesTheSignsOfAnOverflow) {
  const Judged result = judged(
      {{"a", {piece(0, {0, 0, 3, 4, 5, 6, 7, 8})}}, {"b", {piece(0, {1, 2, 3, 4, 5, 6, 7, HUGE_VAL})}}});
  const Divergence first = result.outcome.divergence.value_or(Divergence());
  EXPECT_EQ(first.tap, "a");
  EXPECT_NEAR(first.mean_error.value_or(0), 0.3, 1e-6);
  EXPECT_EQ(first.not_finite_tap, "b");
}

TEST(Comparison, NamesTheRankWhoseShardIsWrong) {
  const Judged result = judged({{"b", {piece(0, {1, 2, 5, 6}, {{0, 2}}), piece(1, {3, 4, 7, 9}, {{2, 4}})}}});
  EXPECT_EQ(divergence_of(result), "b sample 1 ranks [1]");
}

TEST(Comparison, ChecksEveryReplica) {
  const Judged result =
      judged({{"a", {correct(0), correct(1), piece(2, {1, 2, 3, 4.001, 5, 6, 7, 8}), correct(3)}}});
  EXPECT_EQ(divergence_of(result), "a sample 0 ranks [2]");
  EXPECT_THAT(result.rows[0].note, HasSubstr("its replicas differ"));
}

TEST(Comparison, TheFirstDivergenceIsFirstInTheReferencesOrder) {
  const RankPiece wrong = piece(0, {1, 2, 3, 4, 8, 7, 6, 5});
  EXPECT_EQ(divergence_of(judged({{"output", {wrong}}, {"a", {wrong}}, {"b", {wrong}}})),
            "a sample 1 ranks [0]");
}

TEST(Comparison, ShardsWithAGapOrAnOverlapAreUnaligned) {
  const RankPiece left = piece(0, {1, 2, 5, 6}, {{0, 2}});
  for (const RankPiece& right :
       {piece(1, {4, 8}, {{3, 4}}), piece(1, {2, 3, 6, 7}, {{1, 3}}), piece(1, {4, 0, 8, 0}, {{3, 5}})}) {
    const Outcome outcome = judged({{"a", {left, right}}}).outcome;
    EXPECT_THAT(outcome.unaligned, ElementsAre("a"));
    EXPECT_EQ(outcome.compared, 2);
  }
}

TEST(Comparison, AWrongShapeIsUnalignedButDivergesInTheOutput) {
  const RankPiece wrong{0, {"", {0, 2}, {0}, array_of({1, 2, 5, 6}, DType::float32, {2, 2})}};
  const Judged result = judged({{"a", {wrong}}, {"output", {wrong}}});
  EXPECT_THAT(result.outcome.unaligned, ElementsAre("a"));
  EXPECT_EQ(divergence_of(result), "output sample 0 ranks [0]");
  EXPECT_EQ(result.rows.back().note, "it is float32 [1, 2] where the reference is float32 [1, 4]");
}

TEST(Comparison, ListsTapsThatOneSideOrOneSampleLacks) {
  const RankPiece first_sample{0, {"", {0, 1}, {0}, array_of({1, 2, 3, 4}, DType::float32, {1, 4})}};
  const Outcome outcome = judged({{"a", {}}, {"b", {first_sample}}, {"new", {correct()}}}).outcome;
  EXPECT_THAT(outcome.missing, ElementsAre("a", "b", "new"));
  EXPECT_EQ(outcome.compared, 1);
}

TEST(Comparison, ASharedTapMustSuitEverySample) {
  const RankPiece shared{0, {"", {0, 2}, {}, array_of({1, 2, 3, 4}, DType::float32, {1, 4})}};
  EXPECT_EQ(divergence_of(judged({{"a", {shared}}})), "a sample 1 ranks [0]");
}

TEST(Comparison, LeavesOutPaddingAndNothingElse) {
  // [text of 3 with lengths 1 and 2, image of 1]
  const auto padded = [](const std::vector<double>& values, int64_t trimmed) {
    const Placement placement{0, {}, {{1, {{3 - trimmed, trimmed, {1, 2}}, {1}}}}};
    return judged(
        {{"a", {{0, {"", {0, 2}, placement, array_of(values, DType::float32, {2, 4 - trimmed})}}}}});
  };
  EXPECT_EQ(divergence_of(padded({1, 0, 0, 4, 5, 6, 0, 8}, 0)), "none");
  EXPECT_EQ(divergence_of(padded({1, 0, 4, 5, 6, 8}, 1)), "none");
  EXPECT_EQ(divergence_of(padded({1, 0, 4, 5, 0, 8}, 1)), "a sample 1 ranks [0]");
  const Judged after_the_hole = padded({1, 0, 0, 5, 6, 8}, 1);
  EXPECT_EQ(divergence_of(after_the_hole), "a sample 0 ranks [0]");
  EXPECT_EQ(after_the_hole.rows[0].figures.worst_index, 3);
}

TEST(Comparison, IgnoredTapsAreNeitherJudgedNorCounted) {
  const Judged result = judged({{"a", {piece(0, {0, 0, 0, 0, 0, 0, 0, 0})}}}, {.ignore = {"a", "typo*"}});
  EXPECT_EQ(divergence_of(result), "none");
  EXPECT_EQ(result.outcome.compared, 2);
  EXPECT_THAT(result.outcome.unmatched_globs, ElementsAre("typo*"));
  EXPECT_THAT(result.outcome.untested, IsEmpty());
  EXPECT_EQ(judged({}, {.ignore = {"out*"}}).outcome.untested, "check.ignore leaves 'output' uncompared");
}

TEST(TapSelection, BlocksAreTopLevelModulesAndEntriesOfTheOutermostList) {
  const TapSelection blocks{TapSelection::Kind::blocks};
  for (const char* tap :
       {"img_in", "pos_embed[1]", "blocks.12[0]", "blocks.1#2", "refiner.blocks.0", "output"}) {
    EXPECT_TRUE(is_selected(blocks, tap)) << tap;
  }
  for (const char* tap : {"norm_out.linear", "blocks.0.attn", "blocks.0.mlp.0"})
    EXPECT_FALSE(is_selected(blocks, tap)) << tap;

  const TapSelection attention{TapSelection::Kind::globs, {"*.attn"}};
  EXPECT_TRUE(is_selected(attention, "blocks.0.attn[1]"));
  EXPECT_TRUE(is_selected(attention, "output[1]"));
  EXPECT_FALSE(is_selected(attention, "blocks.0.attn.to_q"));
}

}  // namespace
}  // namespace lockstep
