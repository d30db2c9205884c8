// How noise is measured where a plain norm against the oracle would mislead: outliers, jitter and near ties.

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <random>

#include "compare/comparison.h"
#include "compare/rules.h"
#include "compare/ties.h"
#include "judge/jitter_need.h"
#include "results/run_outcomes.h"
#include "unit/arrays.h"
#include "unit/case_text.h"

namespace lockstep {
namespace {

using Edit = std::function<double(int64_t index, double value)>;

const Tolerance kHalfTolerance = tolerance_for({}, DType::bfloat16, DType::bfloat16);

std::vector<double> normal_values(int64_t count, unsigned seed) {
  std::mt19937 engine(seed);
  std::normal_distribution<double> normal;
  std::vector<double> values(count);
  for (double& value : values) value = normal(engine);
  return values;
}

// The same normal values with noise of their own for each `seed`, and then edited.
Array noisy_tap(const Shape& shape, DType dtype, double noise, unsigned seed, const Edit& edit = {}) {
  std::vector<double> values = normal_values(element_count(shape), 1);
  const std::vector<double> errors = normal_values(element_count(shape), seed);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] += noise * errors[i];
    if (edit) values[i] = edit(i, values[i]);
  }
  return array_of(values, dtype, shape);
}

// `edit` applies to all three runs, and `fault` to the variant before it.
TapState state_in_half(const Shape& shape, const Edit& edit, const Edit& fault = {}) {
  const Edit both = [&](int64_t i, double value) { return edit(i, fault ? fault(i, value) : value); };
  return apply_rule(noisy_tap(shape, DType::bfloat16, 0.005, 2, edit),
                    noisy_tap(shape, DType::bfloat16, 0.005, 3, both),
                    noisy_tap(shape, DType::float32, 0, 1, edit), kHalfTolerance)
      .state;
}

TEST(ScaledError, NoLargeElementHidesAnErrorInTheRest) {
  struct Pattern {
    const char* name;
    Shape shape;
    std::function<bool(int64_t)> is_large;
    bool is_constant = false;
  };
  const std::vector<Pattern> patterns{
      {"a channel", {1, 16, 64}, [](int64_t i) { return i % 64 == 3; }},
      {"half of the channels", {1, 16, 64}, [](int64_t i) { return i % 2 == 0; }},
      {"a channel of an image", {1, 8, 12, 12}, [](int64_t i) { return i / 144 == 5; }},
      {"a token", {1, 16, 64}, [](int64_t i) { return i < 64; }},
      {"a channel of one token", {1, 1, 256}, [](int64_t i) { return i == 9; }},
      {"coordinates beside a score", {1, 40, 7}, [](int64_t i) { return i % 7 < 6; }},
      {"a causal mask", {1, 32, 32}, [](int64_t i) { return i % 32 > i / 32; }, true},
      {"all but a few logits", {1, 2, 2000}, [](int64_t i) { return i % 100 != 0; }, true}};
  for (const auto& [name, shape, is_large, is_constant] : patterns) {
    const Edit enlarge = [&](int64_t i, double value) {
      if (!is_large(i)) return value;
      return is_constant ? -1e4 : 4000 * value;
    };
    EXPECT_EQ(state_in_half(shape, enlarge), TapState::pass) << name;
    const Edit fault = [&](int64_t i, double value) { return is_large(i) ? value : 1.2 * value; };
    EXPECT_EQ(state_in_half(shape, enlarge, fault), TapState::diverged) << name;
  }
}

TEST(ScaledError, AMaskIsComparedEvenIfTheOracleHasAnotherConstant) {
  const auto masked = [](DType dtype, double constant, double scale = 1) {
    return noisy_tap({4, 64}, dtype, 0, 1,
                     [=](int64_t i, double value) { return i % 8 == 0 ? constant : scale * value; });
  };
  const auto state = [&](const Array& variant) {
    return apply_rule(masked(DType::float32, -3.4e38), variant, masked(DType::float64, -1.7e308),
                      tolerance_for({}, DType::float32, DType::float32))
        .state;
  };
  EXPECT_EQ(state(masked(DType::float32, -3.4e38)), TapState::pass);
  EXPECT_EQ(state(masked(DType::float32, -3.4000003e38)), TapState::pass);
  EXPECT_EQ(state(masked(DType::float32, -3.4000003e38, 1.001)), TapState::diverged);
  EXPECT_EQ(state(masked(DType::float32, 0)), TapState::diverged);
}

TEST(ScaledError, AMaskDoesNotHideThatTheOracleIsFarAway) {
  const Edit mask = [](int64_t i, double value) { return i % 4 == 0 ? -1e9 : value; };
  const Finding finding = apply_rule(noisy_tap({8, 32}, DType::bfloat16, 0, 1, mask),
                                     noisy_tap({8, 32}, DType::bfloat16, 1, 2, mask),
                                     noisy_tap({8, 32}, DType::float32, 0.5, 3, mask), kHalfTolerance);
  EXPECT_EQ(finding.state, TapState::inconclusive);
}

TEST(ScaledError, ABannedTokenDoesNotHideAWrongColumn) {
  const Edit ban = [](int64_t i, double value) { return i == 3 ? -1e9 : value; };
  EXPECT_EQ(state_in_half({1, 32000}, ban), TapState::pass);
  EXPECT_EQ(
      state_in_half({1, 32000}, ban, [](int64_t i, double value) { return value + (i == 31999 ? 1.5 : 0); }),
      TapState::diverged);
}

TEST(ScaledError, OneLargeProbabilityVariesByChanceInFloat32Too) {
  const auto state = [](double error_of_largest, double error_of_rest) {
    const auto probabilities = [](DType dtype, double largest, double rest) {
      return noisy_tap({1, 100}, dtype, 0, 1, [=](int64_t i, double logit) {
        return i == 0 ? 0.9 * (1 + largest) : 1e-3 * std::exp(logit) * (1 + rest);
      });
    };
    return apply_rule(probabilities(DType::float32, 0, 1e-6),
                      probabilities(DType::float32, error_of_largest, error_of_rest),
                      probabilities(DType::float64, 0, 0), tolerance_for({}, DType::float32, DType::float32))
        .state;
  };
  EXPECT_EQ(state(2.5e-6, -1e-6), TapState::pass);
  EXPECT_EQ(state(1e-5, -1e-6), TapState::diverged);
  EXPECT_EQ(state(0, 1e-4), TapState::diverged);
}

TEST(Jitter, ANanIsNotAnInfinity) {
  const Array reference = array_of({1, 2, -HUGE_VAL}, DType::bfloat16);
  const Array variant = array_of({1, 2, NAN}, DType::bfloat16);
  EXPECT_EQ(apply_jitter(reference, variant, std::nullopt, reference, kHalfTolerance).state,
            TapState::diverged);
}

TEST(ScaledError, OneWrongColumnOfAVocabularyIsFound) {
  const Edit same = [](int64_t /*i*/, double value) { return value; };
  EXPECT_EQ(state_in_half({1, 4, 50257}, same), TapState::pass);
  EXPECT_EQ(state_in_half({1, 4, 50257}, same,
                          [](int64_t i, double value) { return i % 50257 == 50256 ? value + 1 : value; }),
            TapState::diverged);
}

TEST(Jitter, JudgesATapWhoseOracleIsFarAway) {
  const Shape shape{16, 64};
  const Array reference = noisy_tap(shape, DType::bfloat16, 0, 1);
  const Array oracle = noisy_tap(shape, DType::float32, 0.3, 2);
  const auto judged = [&](const Array& variant, double jitter) {
    return apply_jitter(reference, variant, oracle, noisy_tap(shape, DType::bfloat16, jitter, 3),
                        kHalfTolerance);
  };
  const Array close = noisy_tap(shape, DType::bfloat16, 0.02, 4);
  ASSERT_EQ(apply_rule(reference, close, oracle, kHalfTolerance).state, TapState::inconclusive);
  EXPECT_EQ(judged(close, 0.02).state, TapState::pass);
  EXPECT_NEAR(judged(close, 0.02).figures.noise_ratio, 1, 0.1);
  EXPECT_EQ(judged(close, 0.02).figures.noise, NoiseMeasure::jitter);
  EXPECT_EQ(judged(noisy_tap(shape, DType::bfloat16, 0.1, 4), 0.02).state, TapState::diverged);
  // More accurate than the reference.
  EXPECT_EQ(judged(oracle.cast(DType::bfloat16), 0.02).state, TapState::pass);

  EXPECT_EQ(judged(Array::zeros(DType::bfloat16, shape), 0.5).state, TapState::inconclusive);
  EXPECT_EQ(judged(reference, 0.5).state, TapState::pass);
  EXPECT_EQ(judged(noisy_tap(shape, DType::bfloat16, 100, 4), 0.5).state, TapState::diverged);
}

TEST(Jitter, RunsOnlyWhereTheOracleFallsShort) {
  const NoTaps none;
  const auto need = [&](double noise, double expert) {
    MemoryTaps reference(none);
    MemoryTaps oracle(none);
    reference.put(0, "router", array_of({1}, DType::int64));
    oracle.put(0, "router", array_of({expert}, DType::int64));
    reference.put(0, "output", noisy_tap({64}, DType::bfloat16, 0, 1));
    oracle.put(0, "output", noisy_tap({64}, DType::float32, noise, 2));
    return jitter_need(reference, &oracle, 1, DType::bfloat16);
  };
  EXPECT_FALSE(need(0.01, 1));
  EXPECT_TRUE(need(0.2, 1));
  EXPECT_EQ(need(0.01, 2).value_or(RunNotes()).oracle_departs[0], "router");
  MemoryTaps alone(none);
  EXPECT_TRUE(jitter_need(alone, nullptr, 1, DType::float32));
}

// Enters a bfloat16 variant's tap of sample 0, and returns its state.
TapState enter_tap(Comparison& comparison, const std::string& name, const Array& values) {
  const RankPiece piece{0, {name, {0, 1}, {}, values}};
  const JudgedRows judged = comparison.assess(piece.piece, assemble({piece}));
  comparison.enter(judged);
  return judged.rows.at(0).state;
}

TEST(PooledNoise, ANumberNearZeroMayHaveTheNoiseOfTheOtherSamples) {
  const auto state = [](const std::vector<double>& rewards, double variant) {
    const NoTaps none;
    MemoryTaps reference(none);
    MemoryTaps oracle(none);
    for (int64_t sample = 0; sample < std::ssize(rewards); ++sample) {
      reference.put(sample, "output", array_of({rewards[sample]}, DType::bfloat16));
      oracle.put(sample, "output", array_of({rewards[sample] * 1.004}));
    }
    Comparison comparison({{}, DType::bfloat16, std::ssize(rewards)}, reference, &oracle);
    return enter_tap(comparison, "output", array_of({variant}, DType::bfloat16));
  };
  EXPECT_EQ(state({0.01, 1, -2, 1.5}, 0.02), TapState::pass);
  EXPECT_EQ(state({0.01, 1, -2, 1.5}, 0.1), TapState::diverged);
  EXPECT_EQ(state({0.01, 0.01, -0.02, 0.015}, 0.02), TapState::diverged);
}

TEST(Jitter, AVariantFailsOnlyIfBothMeasuresOfNoiseDo) {
  const Plan plan = with_jitter_runs(make_plan({load_text(small_case("matrix: {batch: 2}\n"))}));
  const auto& variant = plan.runs.at(plan.combinations.at(0).run.value_or(0));
  ASSERT_EQ(variant.dependencies().size(), 3);
  const size_t oracle = variant.dependencies()[1];
  const size_t jitter = variant.dependencies()[2];
  RunOutcomes outcomes(plan);
  outcomes.set(oracle, Outcome::ended(Outcome::End::crashed, "out of memory"));
  EXPECT_FALSE(outcomes.inherited_failure(plan.runs[jitter]));
  EXPECT_FALSE(outcomes.inherited_failure(variant));
  outcomes.set(jitter, Outcome::ended(Outcome::End::error, "also"));
  EXPECT_EQ(outcomes.inherited_failure(variant).value_or(Outcome()).reason,
            "its oracle crashed: out of memory");
}

TEST(Ties, AnIndexMayFlipOnlyBetweenNearlyEqualScores) {
  const auto is_tie = [](const std::vector<double>& scores, double pick) {
    return picks_tied_scores(array_of({0}, DType::int64), array_of({pick}, DType::int64), array_of(scores),
                             [](int64_t index) { return index; }, {0.02, 0.05});
  };
  EXPECT_TRUE(is_tie({2, 1.99, 0, 1}, 1));
  EXPECT_FALSE(is_tie({2, 1.99, 0, 1}, 3));
  EXPECT_FALSE(is_tie({2, 1.99, 0, 1}, 4));
  // These are not the scores that the reference chose by.
  EXPECT_FALSE(is_tie({1, 2, 0, 1}, 1));
  EXPECT_FALSE(is_tie({0, 0, 0, -1e9}, 1));
  EXPECT_FALSE(is_tie({1, 1, 1, 1}, 1));
}

TEST(Ties, ScoresThatASigmoidSaturatesAreNoTieIfTheLogitsShowNone) {
  const auto state = [](double second_logit) {
    const NoTaps none;
    MemoryTaps reference(none);
    reference.put(0, "logits", array_of({9, second_logit, -2, 0}, DType::bfloat16));
    reference.put(0, "sigmoid", array_of({1, 1, 0.12, 0.5}, DType::bfloat16));
    reference.put(0, "output", array_of({0}, DType::int64));
    Comparison comparison({{}, DType::bfloat16}, reference, &reference);
    enter_tap(comparison, "logits", array_of({8.9375, second_logit + 0.0625, -2, 0}, DType::bfloat16));
    enter_tap(comparison, "sigmoid", array_of({1, 1, 0.12, 0.5}, DType::bfloat16));
    return enter_tap(comparison, "output", array_of({1}, DType::int64));
  };
  EXPECT_EQ(state(8.9375), TapState::pass);
  EXPECT_EQ(state(7), TapState::diverged);
}

TEST(Ties, PixelsMayDifferByAsManyLevelsAsTheNoiseMovesThem) {
  const auto frame = [](double noise, unsigned seed, double offset = 0, double scale = 30) {
    return noisy_tap({32, 32}, DType::uint8, noise, seed, [=](int64_t /*i*/, double value) {
      return std::round((4 * scale) + (scale * value) + offset);
    });
  };
  const Tolerance single = tolerance_for({}, DType::float32, DType::uint8);
  EXPECT_TRUE(differs_by_pixel_rounding(frame(0, 1), frame(1e-4, 2), frame(0, 1), single));
  // Truncated, not rounded.
  EXPECT_FALSE(differs_by_pixel_rounding(frame(0, 1), frame(0, 1, -0.5), frame(1e-4, 2), single));
  const Tolerance half = tolerance_for({}, DType::bfloat16, DType::uint8);
  EXPECT_TRUE(differs_by_pixel_rounding(frame(0, 1), frame(0.03, 2), frame(0.03, 3), half));
  EXPECT_FALSE(differs_by_pixel_rounding(frame(0, 1), frame(0, 1, 8), frame(0.03, 3), half));
  // Labels.
  EXPECT_FALSE(
      differs_by_pixel_rounding(frame(0, 1, 0, 1), frame(0.03, 2, 0, 1), frame(0.03, 3, 0, 1), half));
}

}  // namespace
}  // namespace lockstep
