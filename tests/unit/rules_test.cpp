#include "compare/rules.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "unit/arrays.h"

namespace lockstep {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();

Tolerance tolerance(Rule rule = Rule::calibrated, DType dtype = DType::float32) {
  return tolerance_for({.rule = rule}, dtype, dtype);
}

TapState state_of(const std::vector<double>& reference, const std::vector<double>& variant,
                  const std::vector<double>& oracle, Rule rule = Rule::calibrated) {
  return apply_rule(array_of(reference), array_of(variant), array_of(oracle, DType::float64), tolerance(rule))
      .state;
}

// Returns ones, except that the first `count` elements are `value`.
Array ones_with_prefix(const Shape& shape, int64_t count, double value) {
  std::vector<double> values(element_count(shape), 1);
  std::fill_n(values.begin(), count, value);
  return array_of(values, DType::float64, shape);
}

TEST(Measure, GivesKnownFiguresForASmallTensor) {
  const Figures figures =
      apply_rule(array_of({1, -2, 2, 4}), array_of({1, -1, 2, 7}), std::nullopt, tolerance(Rule::allclose))
          .figures;
  EXPECT_EQ(figures.reference.mean_abs, 2.25);
  EXPECT_EQ(figures.reference.sum, 5);
  EXPECT_EQ(figures.variant.min, -1);
  EXPECT_EQ(figures.variant.max, 7);
  EXPECT_EQ(figures.max_difference, 3);
  EXPECT_EQ(figures.mean_difference, 1);
  EXPECT_EQ(figures.median_difference, 0.5);
  EXPECT_EQ(figures.mismatched, 2);
  EXPECT_EQ(figures.worst_index, 3);
  EXPECT_DOUBLE_EQ(figures.relative_error, std::sqrt(10.0) / 5);
  EXPECT_TRUE(std::isnan(figures.noise_ratio));
}

TEST(Calibrated, DividesByTheReferencesOwnNoise) {
  const auto result_for = [](double error) {
    return apply_rule(ones_with_prefix({64}, 64, 1 + 1e-5), ones_with_prefix({64}, 64, 1 + error),
                      ones_with_prefix({64}, 0, 1), tolerance());
  };
  EXPECT_NEAR(result_for(9e-5).figures.noise_ratio, 9, 1e-6);
  EXPECT_EQ(result_for(9e-5).state, TapState::pass);
  EXPECT_EQ(result_for(11e-5).state, TapState::diverged);
  EXPECT_EQ(result_for(11e-5).note, "noise ratio 11 is over the limit of 10");
}

TEST(Calibrated, AllowsAnEpsilonWhereTheReferenceIsExact) {
  const Array ones = ones_with_prefix({64}, 0, 1);
  const Finding finding = apply_rule(ones, ones_with_prefix({64}, 64, 1 + 0x1p-5), ones,
                                     tolerance(Rule::calibrated, DType::bfloat16));
  EXPECT_EQ(finding.figures.noise_ratio, 8);
  EXPECT_EQ(finding.state, TapState::diverged);
  // The lower floor applies only if both the combination and the tap are in half precision.
  EXPECT_EQ(tolerance_for({}, DType::bfloat16, DType::float32).epsilon, 0x1p-7);
  EXPECT_EQ(tolerance_for({}, DType::float32, DType::bfloat16).epsilon, 0x1p-7);
  EXPECT_EQ(state_of({0, 0}, {0, 0}, {0, 0}), TapState::pass);
  EXPECT_EQ(state_of({0, 0}, {0, 1e-30}, {0, 0}), TapState::diverged);
}

TEST(Calibrated, FindsOneBadRowThatTheWholeNormDilutes) {
  // Rows are [4, 16]. The whole tensor's ratio is only 30 / sqrt(400).
  const Shape shape{400, 4, 16};
  const Array ones = ones_with_prefix(shape, 0, 1);
  const Finding finding =
      apply_rule(ones, ones_with_prefix(shape, 64, 1 + (30 * 0x1p-23)), ones, tolerance());
  EXPECT_DOUBLE_EQ(finding.figures.noise_ratio, 15);
  EXPECT_EQ(finding.state, TapState::diverged);
}

TEST(Calibrated, ToleratesRandomVariationInATinyTap) {
  std::mt19937 random(0);
  std::normal_distribution<double> noise(1, 0.02);
  const auto noisy = [&] {
    std::vector<double> values(8);
    std::ranges::generate(values, [&] { return noise(random); });
    return array_of(values);
  };
  const Array ones = ones_with_prefix({8}, 0, 1);
  const Tolerance by_default = tolerance(Rule::calibrated, DType::bfloat16);
  const Tolerance explicit_factor = tolerance_for({.factor = 3}, DType::bfloat16, DType::bfloat16);
  int alarms_at_three = 0;
  for (int i = 0; i < 5000; ++i) {
    const Array reference = noisy();
    const Array variant = noisy();
    EXPECT_EQ(apply_rule(reference, variant, ones, by_default).state, TapState::pass);
    alarms_at_three +=
        static_cast<int>(apply_rule(reference, variant, ones, explicit_factor).state == TapState::diverged);
  }
  EXPECT_GT(alarms_at_three, 0);
  EXPECT_EQ(apply_rule(noisy(), ones_with_prefix({8}, 8, 1.5), ones, by_default).state, TapState::diverged);
  EXPECT_EQ(by_default.limit(64), 3);
  EXPECT_EQ(tolerance().limit(6), 10);
}

TEST(Calibrated, AMaskConstantHidesNoErrorAndIsStillChecked) {
  for (const auto& [mask, wide] : {std::pair{-1e4, -1e4}, {-1e9, -1e9 + 3}, {-3e38, -1e308}}) {
    EXPECT_EQ(state_of({mask, 1}, {mask, 1}, {wide, 1}), TapState::pass);
    EXPECT_EQ(state_of({mask, 1}, {mask, 1.001}, {wide, 1}), TapState::diverged);
  }
  EXPECT_EQ(state_of({-1e9, 1}, {0, 1}, {-1e9, 1}), TapState::diverged);
}

TEST(Calibrated, IsInconclusiveIfTheReferenceIsInaccurateOrHasNoOracle) {
  EXPECT_EQ(state_of({1.002}, {1.002}, {1}), TapState::inconclusive);
  EXPECT_EQ(state_of({kInf, 1}, {5, 1}, {5, 1}), TapState::inconclusive);
  EXPECT_EQ(state_of({5, 1}, {5, 1}, {kNan, 1}), TapState::inconclusive);
  EXPECT_EQ(apply_rule(array_of({1}), array_of({1}), std::nullopt, tolerance()).state,
            TapState::inconclusive);
}

TEST(EveryRule, FailsANaNOrInfinityOnOneSide) {
  for (const Rule rule : {Rule::calibrated, Rule::allclose, Rule::bitwise}) {
    EXPECT_EQ(state_of({1, 2}, {1, kNan}, {1, 2}, rule), TapState::diverged);
    EXPECT_EQ(state_of({1.5, 2}, {1.5, kInf}, {1, 2}, rule), TapState::diverged);
    EXPECT_EQ(state_of({1, -kInf}, {1, 0}, {1, -kInf}, rule), TapState::diverged);
    EXPECT_EQ(state_of({1, -kInf}, {1, kInf}, {1, -kInf}, rule), TapState::diverged);
    EXPECT_EQ(state_of({1, -kInf}, {1, -kInf}, {1, -kInf}, rule), TapState::pass);
  }
}

TEST(EveryRule, ComparesLargeIntegersExactly) {
  const Array reference = array_of({0x1p60}, DType::int64);
  const Array variant = array_of({0x1p60}, DType::int64);
  variant.as<int64_t>()[0] += 1;
  for (const Rule rule : {Rule::calibrated, Rule::allclose, Rule::bitwise}) {
    EXPECT_EQ(apply_rule(reference, variant, reference, tolerance(rule)).state, TapState::diverged);
    EXPECT_EQ(apply_rule(reference, reference, std::nullopt, tolerance(rule)).state, TapState::pass);
  }
}

TEST(EveryRule, ComparesTheImaginaryPart) {
  const auto complex = [](const Array& parts) {
    return Array(DType::complex64, {2}, {std::make_shared<Array>(parts), parts.bytes().data()});
  };
  const Array reference = complex(array_of({1, 2, 3, 4}));
  for (const Rule rule : {Rule::calibrated, Rule::allclose, Rule::bitwise}) {
    const Finding finding =
        apply_rule(reference, complex(array_of({1, 2, 3, -4})), reference, tolerance(rule));
    EXPECT_EQ(finding.state, TapState::diverged);
    EXPECT_EQ(finding.figures.worst_index, 1);
  }
}

TEST(Allclose, MatchesTorchAssertClose) {
  // atol + rtol × |reference| is 1.4e-4 at 100.
  EXPECT_EQ(state_of({100}, {100.00013}, {100}, Rule::allclose), TapState::pass);
  EXPECT_EQ(state_of({100}, {100.00015}, {100}, Rule::allclose), TapState::diverged);
  EXPECT_EQ(state_of({kNan}, {kNan}, {kNan}, Rule::allclose), TapState::diverged);
  EXPECT_EQ(tolerance_for({}, DType::bfloat16, DType::float32).rtol, 1.6e-2);
  EXPECT_EQ(tolerance_for({}, DType::float32, DType::float16).rtol, 1e-3);
}

TEST(Bitwise, DetectsASignedZeroAndADifferentDtype) {
  EXPECT_EQ(state_of({0.0}, {-0.0}, {0}, Rule::bitwise), TapState::diverged);
  EXPECT_EQ(state_of({kNan}, {kNan}, {kNan}, Rule::bitwise), TapState::pass);
  EXPECT_EQ(
      apply_rule(array_of({1}), array_of({1}, DType::bfloat16), std::nullopt, tolerance(Rule::bitwise)).note,
      "it is bfloat16 where the reference is float32");
}

}  // namespace
}  // namespace lockstep
