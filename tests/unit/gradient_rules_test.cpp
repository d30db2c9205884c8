#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "compare/array_math.h"
#include "gradients/output_gradient.h"
#include "gradients/update_noise.h"
#include "inputs/random.h"
#include "unit/arrays.h"

namespace lockstep {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Ne;

Array gradient_of_output(const Cell& cell, int rank, Range samples, const Shape& shape,
                         const std::vector<StatedPlacement>& stated = {}) {
  const Aligner aligner({cell, 2, {Dim{"text", 6, {2, 4}}}, stated});
  const BackwardNotes notes{{{"output", {1, 6, 3}}}, {{"output", {PaddedDim{1, 6, "text"}}}}};
  return OutputGradients(aligner, notes, 0, DType::float32, rank)
      .of({"output", samples, {}, Array(DType::float32, shape)})
      .value();
}

TEST(OutputGradient, IsTheSameInEveryBatchAndShardAndZeroOnPadding) {
  const Array alone = gradient_of_output({}, 0, {1, 2}, {1, 6, 3});
  EXPECT_THAT(numbers_in(alone.take(1, {{0, 4}})), Each(Ne(0)));
  EXPECT_TRUE(is_all_zero(alone.take(1, {{4, 6}})));

  const Array batch = gradient_of_output({.batch = 2}, 0, {0, 2}, {2, 6, 3});
  EXPECT_TRUE(same_bits(batch.take(0, {{1, 2}}), alone));
  EXPECT_NE(numbers_in(batch)[0], numbers_in(alone)[0]);
  const Array trimmed = gradient_of_output({.batch = 2, .trim = true}, 0, {0, 2}, {2, 4, 3});
  EXPECT_TRUE(same_bits(trimmed, batch.take(1, {{0, 4}})));
  const StatedPlacement tokens{"output", {{"sp", {Spread::Kind::shard, 1}}}};
  const Array shard = gradient_of_output({.batch = 2, .layout = {.sp = 2}}, 1, {0, 2}, {2, 3, 3}, {tokens});
  EXPECT_TRUE(same_bits(shard, batch.take(1, {{3, 6}})));
}

TEST(OutputGradient, ALossNeedsTheSameBatch) {
  OutputGradients gradients(Aligner({{.batch = 2}, 2}), {{{"output", {}}}}, 0, DType::float32, 0);
  EXPECT_FALSE(gradients.of({"output[1]", {0, 2}, {}, Array(DType::float32, {2})}));
  EXPECT_TRUE(gradients.are_by_sample());
  EXPECT_TRUE(gradients.of({"output", {0, 2}, {}, Array(DType::float32, {})}));
  EXPECT_FALSE(gradients.are_by_sample());
}

TEST(UpdateNoise, LeavesOutOnlyGradientsThatRoundingCouldFlip) {
  const Array reference = array_of({1, -2, 1e-6, 0, 0, 0.1});
  const Array variant = array_of({1, -2, -1e-6, 0, 1e-7, 0.1});
  Array marks = uncertain_elements(reference, {}, variant, 1e-7);
  EXPECT_THAT(numbers_in(marks), ElementsAre(0, 0, 1, 0, 1, 0));
  EXPECT_THAT(numbers_in(uncertain_elements(reference, {}, std::nullopt, 1e-7)),
              ElementsAre(0, 0, 1, 0, 0, 0));
  // A gradient that is small but exact gives a step that is exact too.
  EXPECT_TRUE(is_all_zero(uncertain_elements(reference, {reference}, reference, 1e-7)));

  unmark_impossible_steps(array_of({0, 0, -0.01, 0, NAN, 0}), 0.01, marks);
  EXPECT_THAT(numbers_in(marks), ElementsAre(0, 0, 1, 0, 0, 0));
  unmark_impossible_steps(array_of({0, 0, 1, 0, 0, 0}), 0.01, marks);
  EXPECT_TRUE(is_all_zero(marks));
}

TEST(UpdateNoise, ForgivesAFewFlipsButNoSkippedStep) {
  constexpr double kSpacing = 1.0 / 128;
  const auto all = [](double value) { return array_of(std::vector(32, value), DType::bfloat16); };
  std::vector flipped(32, kSpacing);
  flipped[3] = 0;
  EXPECT_TRUE(same_bits(without_rounding_flips(array_of(flipped, DType::bfloat16), all(kSpacing), all(1)),
                        all(kSpacing)));
  EXPECT_TRUE(same_bits(without_rounding_flips(all(0), all(kSpacing), all(1)), all(0)));
}

struct RandomTaps : StoredTaps {
  const std::vector<std::string>& order() const override { return names; }
  std::optional<Array> tap(int64_t /*sample*/, const std::string& name) override {
    const Array values(DType::float32, {name == small_tap ? 1 : 8, 8});
    RandomStream(0, name, 0).normal(0, 0, name == zero_tap ? 1e-8 : 1, values.as<float>());
    return multiplied(values, name == small_tap ? 1e-4 : 1);
  }

  std::vector<std::string> names;
  std::string zero_tap;
  std::string small_tap;
};

// Each letter is a gradient in backward order: of a module (m), or of a parameter (p). Capitals are wrong.
class GradientLocation : public testing::Test {
 protected:
  Outcome outcome_of(std::string_view letters, bool is_own_fault = false) {
    reference.names = {"output"};
    for (size_t i = 0; i < letters.size(); ++i) reference.names.push_back("grad:" + std::to_string(i));
    MemoryTaps oracle(reference);
    for (const std::string& name : reference.names)
      oracle.put(0, name, multiplied(reference.tap(0, name).value(), name == reference.zero_tap ? 0 : 1));
    Comparison comparison({}, reference, &oracle);
    for (size_t i = 0; i < reference.names.size(); ++i) {
      const char letter = i == 0 ? 'p' : letters[i - 1];
      const double factor = letter < 'a' ? wrong_by : 1;
      const TapPiece piece{
          reference.names[i], {0, 1}, {}, multiplied(reference.tap(0, reference.names[i]).value(), factor)};
      JudgedRows judged = comparison.assess(piece, assemble({{0, piece}}));
      if (letter == 'm' || letter == 'M') judged.doubt = Doubt::guessed;
      judged.is_own_fault = is_own_fault;
      comparison.enter(judged);
    }
    return comparison.finish();
  }
  std::string first_of(std::string_view letters, bool is_own_fault = false) {
    return outcome_of(letters, is_own_fault).divergence.value_or(Divergence{"none"}).tap;
  }

  RandomTaps reference;
  double wrong_by = -3;
};

TEST_F(GradientLocation, ModulesAloneDecideNothing) {
  const Outcome outcome = outcome_of("mMMp");
  EXPECT_FALSE(outcome.divergence);
  EXPECT_THAT(outcome.unaligned, ElementsAre("grad:1", "grad:2"));
  EXPECT_EQ(outcome.untested, "");
  EXPECT_THAT(outcome_of("mm").untested, HasSubstr("no gradient of a parameter or input"));
}

TEST_F(GradientLocation, AWrongParameterIsTracedBackToWhereTheErrorsStart) {
  EXPECT_EQ(first_of("mpMMmMP"), "grad:2");
  EXPECT_EQ(first_of("MmpmP"), "grad:4");
  EXPECT_EQ(first_of("mMP", true), "grad:2");
  EXPECT_THAT(outcome_of("MP").divergence.value().detail, HasSubstr("then grad:1 differs"));
  EXPECT_THAT(outcome_of("mP").divergence.value().detail, HasSubstr("the forward agreed"));
}

TEST_F(GradientLocation, LargeNeighboursDoNotHideAnErrorInEightSmallNumbers) {
  reference.small_tap = "grad:1";
  wrong_by = 1.001;
  EXPECT_EQ(first_of("pPp"), "grad:1");
}

TEST_F(GradientLocation, AGradientOfZeroIsComparedWithTheNoiseOfItsNeighbours) {
  reference.zero_tap = "grad:1";
  const Outcome other_rounding = outcome_of("pPp");
  EXPECT_FALSE(other_rounding.divergence);
  EXPECT_EQ(other_rounding.compared, 4);
  wrong_by = 1e4;
  EXPECT_EQ(first_of("pPp"), "grad:1");
}

}  // namespace
}  // namespace lockstep
