#include "stress/stress.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "inputs/inputs.h"
#include "results/verdict.h"
#include "unit/case_text.h"

namespace lockstep::stress_test {
namespace {

using End = Outcome::End;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kPython = "model: {python: 'nets:Net'}\n";
constexpr const char* kTokens = "inputs: {x: {shape: [batch, 8, 32]}}\n";

StressedCase stressed(const std::string& text, int count = 1) {
  return stress_case(load_text(text), wanted_variations(count, {}));
}

std::vector<Array> inputs_of(const Case& test_case, const std::string& preset) {
  std::vector<Array> values;
  for (const Input& input : make_batch(test_case.presets.at(preset), 0, {}, {0, 1}).inputs)
    values.push_back(std::get<InputTensor>(input.value).values);
  return values;
}

std::vector<Shape> shapes_of(const Case& test_case, const std::string& preset) {
  std::vector<Shape> shapes;
  for (const Array& values : inputs_of(test_case, preset)) shapes.push_back(values.shape());
  return shapes;
}

TEST(Stress, AnIdSelectsItsVariationAlone) {
  const auto wanted =
      wanted_variations(0, {"c/seed=0,preset=stress-weights-x8,tp=2", "c/*preset=stress-weights-x3"});
  const Case varied = stress_case(load_text(std::string(kPython) + kTokens), wanted).test_case;
  EXPECT_THAT(varied.matrix.presets, ElementsAre("default", "stress-weights-x8"));
  EXPECT_EQ(load_text(varied.resolved).presets.at("stress-weights-x8").stress.weight_scale, 8);
}

TEST(Stress, OnlyActivationsAreScaled) {
  const Case varied = stressed(std::string(kPython) + R"(inputs:
  x: {shape: [batch, 4, 4]}
  positive_prompt: {shape: [batch, 4], uniform: [0, 1]}
  strength: {shape: [batch]}
  kwargs.Timestep: {shape: [batch, 4]}
  attn_mask: {shape: [batch, 4, 4]}
  cos: {shape: [4, 4]}
  tokens: {shape: [batch, 4], integers: [1, 9], dtype: float32}
  ones: {shape: [batch, 4], fill: 1}
)")
                          .test_case;
  const std::vector<Array> before = inputs_of(varied, "default");
  const std::vector<Array> after = inputs_of(varied, "stress-inputs-x16");
  std::vector<float> ratios;
  ratios.reserve(before.size());
  for (size_t i = 0; i < before.size(); ++i)
    ratios.push_back(after[i].as<float>()[0] / before[i].as<float>()[0]);
  EXPECT_THAT(ratios, ElementsAre(16, 16, 1, 1, 1, 1, 1, 1));
}

TEST(Stress, WhatCannotBeScaledIsLeftAloneWithTheReason) {
  for (const auto& [text, absent, note] : std::vector<std::array<std::string, 3>>{
           {std::string(kPython) + "inputs: {ids: {shape: [batch, 8], integers: [0, 9]}}\n",
            "stress-inputs-x16", "none looks like activations"},
           {std::string(kPython) + kTokens + "stress: {weight_scale: 1}\n", "stress-weights-x2",
            "the case sets stress.weight_scale"},
           {std::string(kPython) + kTokens + "reference: {model: {python: 'nets:Old', weights: own}}\n",
            "stress-weights-x2", "the reference has weights of its own"},
           {"model: {command: [python, run.py], folder: /}\n", "stress-weights-x2",
            "the script makes its own"}}) {
    const StressedCase result = stressed(text);
    EXPECT_THAT(result.test_case.matrix.presets,
                testing::AllOf(Contains("stress-nan"), Not(Contains(absent))));
    EXPECT_THAT(result.summary, HasSubstr(note));
  }
}

TEST(Stress, VariationsOfSizesFillWithNanUnlessThatChangesTheKernels) {
  const auto fills = [](const std::string& more) {
    return stressed(std::string(kPython) + kTokens + more)
        .test_case.presets.at("stress-1")
        .stress.nan_fill.value_or(false);
  };
  EXPECT_TRUE(fills(""));
  EXPECT_FALSE(fills("numerics: {deterministic: false}\n"));
  EXPECT_FALSE(fills("stress: {nan_fill: false}\n"));
}

TEST(Stress, EqualNumbersVaryTogetherAndChannelsStay) {
  const Case varied = stressed(std::string(kPython) + R"(inputs:
  x: {shape: [batch, 8, 8]}
  mask: {shape: [batch, 1, 8, 8], fill: true}
  where: {shape: [8, 2], grid: [2, 4]}
  image: {shape: [batch, 8, 6, 6]}
)",
                               2)
                          .test_case;
  EXPECT_THAT(shapes_of(varied, "stress-1"),
              ElementsAre(Shape{1, 7, 8}, Shape{1, 1, 7, 7}, Shape{7, 2}, Shape{1, 8, 6, 6}));
  EXPECT_THAT(shapes_of(varied, "stress-2"),
              ElementsAre(Shape{1, 8, 8}, Shape{1, 1, 8, 8}, Shape{8, 2}, Shape{1, 8, 5, 5}));
}

TEST(Stress, ANumberInTheConfigStaysIfAnotherCanVary) {
  const std::string model = "model: {python: 'nets:Net', config: {text_len: 8, num_heads: 6}}\n";
  const StressedCase both =
      stressed(model + "inputs: {text: {shape: [batch, 8, 4]}, x: {shape: [batch, 6, 4]}}\n");
  EXPECT_THAT(shapes_of(both.test_case, "stress-1"), ElementsAre(Shape{1, 8, 4}, Shape{1, 5, 4}));
  EXPECT_THAT(both.summary, HasSubstr("text[1]: the config's 'text_len' has that number too"));
  EXPECT_THAT(shapes_of(stressed(model + kTokens).test_case, "stress-1"), ElementsAre(Shape{1, 7, 32}));
}

TEST(Stress, NumbersBesideNamedDimsDoNotChangeTheVariationsOfThose) {
  const std::string named =
      std::string(kPython) + "dims: {text: 12}\ninputs:\n  text: {shape: [batch, text, 4]}\n";
  const Case alone = stressed(named, 3).test_case;
  const Case mixed = stressed(named + "  x: {shape: [batch, 8, 4]}\n", 3).test_case;
  for (const char* preset : {"stress-1", "stress-2", "stress-3"})
    EXPECT_THAT(shapes_of(mixed, preset), ElementsAre(shapes_of(alone, preset).at(0), Shape{1, 8, 4}));
  EXPECT_THAT(shapes_of(mixed, "stress-shapes-1"), ElementsAre(Shape{1, 12, 4}, Shape{1, 7, 4}));
}

TEST(Stress, BadKeysAreErrors) {
  EXPECT_THAT(errors_in(small_case("stress: {input_scale: 0}\n"), {}),
              ElementsAre(HasSubstr("a number above 0")));
  EXPECT_THAT(errors_in("model: {command: [run]}\npresets: {big: {stress: {weight_scale: 2}}}\n", {}),
              ElementsAre(HasSubstr("'weight_scale' does not apply to a command")));
  EXPECT_THAT(errors_in("model: {command: [run]}\npresets: {big: {dims: {text: 2}}}\n", {}),
              ElementsAre(HasSubstr("unknown key 'dims' in preset 'big' of a command")));
}

Outcome agreed() { return {.end = End::finished, .compared = 10}; }

Outcome diverged(Divergence first) {
  return {.end = End::finished, .compared = 10, .divergence = std::move(first)};
}

Outcome failed(FailureCause cause) { return {.end = End::error, .reason = "why", .cause = cause}; }

// "status kind tap: reason" for the preset's combination in float16.
std::string judged(const std::string& preset, const Outcome& own, const Outcome& twin = agreed(),
                   const Outcome& reference = agreed()) {
  const Plan plan = make_plan(
      {stressed(std::string(kPython) + kTokens + "matrix: {dtype: float16, batch: 2}\n").test_case});
  const Combination& combination =
      *std::ranges::find(plan.combinations, preset, [](const Combination& each) { return each.cell.preset; });
  std::vector<Outcome> outcomes(plan.runs.size(), agreed());
  outcomes[combination.run.value()] = own;
  outcomes[combination.twin.value()] = twin;
  outcomes[plan.runs[combination.run.value()].reference.value()] = reference;
  const Verdict verdict = judge(plan, combination, outcomes);
  return fmt::format("{} {} {}: {}", name_of(verdict.status), verdict.kind,
                     verdict.first_divergence.value_or(Divergence()).tap, verdict.reason);
}

TEST(StressVerdict, OnlyAnOverflowDivergesUnderScaledValues) {
  using testing::StartsWith;
  const std::string scaled = "stress-weights-x8";
  const Outcome rounding = diverged({.tap = "a", .noise_ratio = 40, .relative_error = 1, .mean_error = 0.2});
  const Outcome zeros = diverged({.tap = "b", .noise_ratio = 40, .mean_error = 1});
  EXPECT_THAT(judged("stress-nan", rounding), StartsWith("diverged"));
  EXPECT_THAT(judged(scaled, rounding, rounding),
              StartsWith("skipped  : 'a' differs, but shows no overflow"));
  EXPECT_THAT(judged(scaled, diverged({.tap = "a", .noise_ratio = 1e5, .mean_error = 0.2})),
              StartsWith("skipped"));
  EXPECT_THAT(judged(scaled, zeros, rounding), StartsWith("diverged precision b"));
  EXPECT_THAT(judged(scaled, rounding, zeros), StartsWith("diverged logic b"));
  EXPECT_THAT(judged(scaled, agreed(), diverged({.tap = "a", .noise_ratio = 1e5, .mean_error = 0.2})),
              StartsWith("diverged logic a"));
  EXPECT_THAT(judged(scaled, diverged({.tap = "a", .not_finite_tap = "c"})),
              testing::EndsWith("; 'c' overflows"));
  EXPECT_THAT(judged(scaled, diverged({.tap = in_phase(Phase::gradient, "a"), .mean_error = 1})),
              StartsWith("skipped"));
}

TEST(StressVerdict, AReferenceThatCannotBeUsedSkipsOnlyAScaledVariation) {
  using testing::StartsWith;
  const Outcome inherited = failed(FailureCause::other);
  const auto after = [&](const char* preset, FailureCause cause) {
    return judged(preset, inherited, agreed(), failed(cause));
  };
  EXPECT_THAT(after("stress-inputs-x16", FailureCause::not_finite),
              StartsWith("skipped  : the reference overflows"));
  EXPECT_THAT(after("stress-inputs-x16", FailureCause::constant),
              StartsWith("skipped  : the reference saturates"));
  EXPECT_THAT(after("stress-inputs-x16", FailureCause::other), StartsWith("error"));
  EXPECT_THAT(after("stress-1", FailureCause::constant), StartsWith("error"));
  EXPECT_THAT(after("stress-nan", FailureCause::rejected_inputs), StartsWith("error"));
  EXPECT_THAT(after("stress-nan", FailureCause::not_finite), HasSubstr("reads uninitialised memory"));
  const Outcome noisy{.end = End::finished, .compared = 10, .inconclusive = {"output"}};
  EXPECT_THAT(judged("stress-inputs-x16", noisy),
              StartsWith("skipped  : the scaled values leave too little"));
  EXPECT_THAT(judged("stress-nan", noisy), StartsWith("error"));
}

}  // namespace
}  // namespace lockstep::stress_test
