// Checks measure() against the definitions of its figures, evaluated one element at a time in long double.

#include "compare/measure.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "compare/median.h"
#include "unit/arrays.h"

namespace lockstep {
namespace {

struct TapWithOracle {
  Array reference;
  Array variant;
  Array oracle;
};

// `edit` may change the oracle's values. The reference and the variant are the oracle plus noise.
TapWithOracle random_tap(DType dtype, const Shape& shape,
                         const std::function<void(std::vector<double>&)>& edit) {
  std::mt19937 engine(7);
  std::uniform_real_distribution<double> uniform(-2, 2);
  std::vector<double> exact_values(element_count(shape));
  for (double& value : exact_values) value = uniform(engine);
  edit(exact_values);
  const auto noisy = [&](double epsilons) {
    std::vector<double> values = exact_values;
    for (double& value : values) value *= 1 + (epsilons * epsilon_of(dtype) * uniform(engine));
    return array_of(values, dtype, shape);
  };
  return {noisy(1), noisy(8),
          array_of(exact_values, dtype == DType::float32 ? DType::float64 : DType::float32, shape)};
}

Figures by_definition(const TapWithOracle& tap, const Tolerance& tolerance) {
  const auto reference = numbers_in(tap.reference);
  const auto variant = numbers_in(tap.variant);
  const auto exact_values = numbers_in(tap.oracle);
  const size_t row = tap.reference.shape().back();
  const auto norms = [&](const auto& value) {
    long double whole = 0;
    long double largest = 0;
    for (size_t start = 0; start < reference.size(); start += row) {
      long double squares = 0;
      for (size_t i = start; i < start + row; ++i) squares += value(i) * value(i);
      whole += squares;
      largest = std::max(largest, squares);
    }
    return std::array{std::sqrt(static_cast<double>(whole)), std::sqrt(static_cast<double>(largest))};
  };
  const auto oracle = norms([&](size_t i) { return exact_values[i]; });
  const auto reference_noise = norms([&](size_t i) { return reference[i] - exact_values[i]; });
  const auto variant_noise = norms([&](size_t i) { return variant[i] - exact_values[i]; });
  const auto ratio = [&](int k) {
    return variant_noise[k] / std::max(reference_noise[k], tolerance.epsilon * oracle[k]);
  };

  Figures figures{.variant = {0, 0, std::ranges::min(variant), std::ranges::max(variant)},
                  .max_difference = 0,
                  .mean_difference = 0};
  for (size_t i = 0; i < reference.size(); ++i) {
    const double difference = std::fabs(variant[i] - reference[i]);
    figures.variant.mean_abs += std::fabs(variant[i]) / static_cast<double>(reference.size());
    figures.mean_difference += difference / static_cast<double>(reference.size());
    figures.mismatched +=
        static_cast<int>(difference > tolerance.atol + (tolerance.rtol * std::fabs(reference[i])));
    if (difference > figures.max_difference)
      std::tie(figures.max_difference, figures.worst_index) = std::pair(difference, i);
  }
  figures.relative_error = norms([&](size_t i) { return variant[i] - reference[i]; })[0] /
                           norms([&](size_t i) { return reference[i]; })[0];
  figures.reference_error = reference_noise[0] / oracle[0];
  figures.noise_ratio = std::max(ratio(0), ratio(1) / 2);
  return figures;
}

void expect_defined_figures(DType dtype, const Shape& shape,
                            const std::function<void(std::vector<double>&)>& edit) {
  SCOPED_TRACE(std::string(name_of(dtype)) + testing::PrintToString(shape));
  const TapWithOracle tap = random_tap(dtype, shape, edit);
  // Powers of two, so that the limit is the same number in float and in double.
  const Tolerance tolerance{.epsilon = epsilon_of(dtype), .rtol = 4 * epsilon_of(dtype)};
  const Figures expected = by_definition(tap, tolerance);
  const Figures found = measure(tap.reference, tap.variant, tap.oracle, tolerance);
  const double precision = element_count(shape) > kExactMedianElements ? 1e-6 : 1e-11;
  for (const auto figure : {&Figures::mean_difference, &Figures::relative_error, &Figures::reference_error,
                            &Figures::noise_ratio})
    EXPECT_NEAR(found.*figure / expected.*figure, 1, precision);
  EXPECT_NEAR(found.variant.mean_abs / expected.variant.mean_abs, 1, precision);
  const auto exact = [](const Figures& each) {
    return std::tuple(each.variant.min, each.variant.max, each.max_difference, each.worst_index,
                      each.mismatched);
  };
  EXPECT_EQ(exact(found), exact(expected));
  for (const InstructionSet& set : instruction_sets()) {
    const Figures other = measure(tap.reference, tap.variant, tap.oracle, tolerance, {.scan = set.scan});
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the results must be bit-identical.
    EXPECT_EQ(std::memcmp(&other, &found, sizeof found), 0) << set.name;
  }
}

TEST(Scan, MatchesTheDefinitionsAndIsBitIdenticalOnEveryInstructionSet) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    // Rows that end within a vector, and rows longer than a block whose last part is shorter than a vector.
    for (const Shape& shape :
         {Shape{5, 67}, Shape{2, 4099}, Shape{200, 71}, Shape{3, 12297}, Shape{3700, 71}, Shape{33, 8195}})
      expect_defined_figures(dtype, shape, [](auto&) {});
  }
}

TEST(Scan, StaysAccurateForTinyAndHugeValues) {
  for (const double scale : {1e-25, 1e4, 1e25}) {
    expect_defined_figures(DType::float32, {2100, 128}, [&](auto& values) {
      for (double& value : values) value *= scale;
    });
  }
}

void expect_one_bad_element_found(DType dtype, int64_t rows) {
  const Array reference = array_of(std::vector<double>(rows * 71, 1), dtype, {rows, 71});
  // A block has 57 rows, and two are scanned at once.
  for (const int64_t index : std::array<int64_t, 7>{0, 70, 4046, 4047, 8093, 8094, (rows * 71) - 1}) {
    for (const double bad : {1.5, std::nan(""), -HUGE_VAL}) {
      const Array variant = reference.cast(DType::float64).cast(dtype);
      std::ranges::copy(array_of({bad}, dtype).bytes(), &variant.bytes()[index * size_of(dtype)]);
      for (const InstructionSet& set : instruction_sets()) {
        const Figures found =
            measure(reference, variant, std::nullopt, {.epsilon = 1e-7}, {.scan = set.scan});
        EXPECT_EQ(std::tuple(found.worst_index, found.mismatched, found.new_not_finite),
                  std::tuple(index, 1, bad == 1.5 ? 0 : 1))
            << set.name;
      }
    }
  }
}

TEST(Scan, FindsOneBadElementAnywhereInATap) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    for (const int64_t rows : {200, 3700}) expect_one_bad_element_found(dtype, rows);
  }
}

TEST(Scan, SkippingTheMedianChangesNoOtherFigure) {
  const TapWithOracle tap = random_tap(DType::float32, {200, 71}, [](auto&) {});
  const Figures all = measure(tap.reference, tap.variant, tap.oracle, {});
  Figures without = measure(tap.reference, tap.variant, tap.oracle, {}, {.with_median = false});
  EXPECT_TRUE(std::isnan(std::exchange(without.median_difference, all.median_difference)));
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the results must be bit-identical.
  EXPECT_EQ(std::memcmp(&without, &all, sizeof all), 0);
}

TEST(Median, MatchesSorting) {
  std::mt19937 engine(3);
  for (int draw = 0; draw < 400; ++draw) {
    std::vector<double> values(1 + (draw % 40));
    const int octaves = 1 + draw;
    for (double& value : values)
      value = std::ldexp(engine() % 4, static_cast<int>(engine() % octaves) - (octaves / 2));
    std::vector<double> sorted = values;
    std::ranges::sort(sorted);
    EXPECT_EQ(median_of(values), (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2);
  }
}

}  // namespace
}  // namespace lockstep
