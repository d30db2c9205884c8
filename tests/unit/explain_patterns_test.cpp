// Each pattern is tested on values that have its cause, and on values of another cause that it would fit.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <random>

#include "explain/alignment_doubt.h"
#include "explain/patterns.h"
#include "unit/arrays.h"
#include "unit/case_text.h"

namespace lockstep::explain {
namespace {

using testing::HasSubstr;
using Values = std::vector<double>;

constexpr int64_t kRows = 8;
constexpr int64_t kWidth = 32;

Values table_of(const std::function<double(int64_t row, int64_t column)>& value) {
  Values values;
  for (int64_t i = 0; i < kRows * kWidth; ++i) values.push_back(value(i / kWidth, i % kWidth));
  return values;
}

double at(const Values& values, int64_t row, int64_t column) { return values[(row * kWidth) + column]; }

Values random_table(unsigned seed, double size = 1) {
  std::mt19937 generator(seed);
  std::normal_distribution<double> normal(0, size);
  return table_of([&](int64_t, int64_t) { return normal(generator); });
}

Values sum(const Values& a, const Values& b, double factor = 1) {
  return table_of([&](int64_t r, int64_t c) { return at(a, r, c) + (factor * at(b, r, c)); });
}

Values times(const Values& values, double factor) { return sum(values, values, factor - 1); }

// Divides each run of `width` values by its root mean square.
Values normalised(Values values, size_t width) {
  for (size_t start = 0; start < values.size(); start += width) {
    const std::span<double> part = std::span(values).subspan(start, width);
    double squares = 0;
    for (const double value : part) squares += value * value;
    for (double& value : part) value /= std::sqrt(squares / static_cast<double>(width));
  }
  return values;
}

struct Tap {
  std::string name;
  // One for each sample.
  std::vector<Values> reference;
  // Empty if it agrees.
  std::vector<Values> variant;
  std::string inferred;
  // If set, the second rank's copy of the first sample.
  Values replica;
  bool is_sum = false;
  std::optional<int> split_axis;
  Shape shape{1, kRows, kWidth};
  bool is_missing = false;
};

struct Answer {
  std::string names;
  std::string evidence;
  std::string doubt;
  std::vector<Range> wrong_columns;
};

ShardMap shard_map_of(const Tap& tap) {
  ShardMap shard_map{{0, std::ssize(tap.reference)}, tap.shape, {.sample_axis = 0}};
  shard_map.shape[0] = std::ssize(tap.reference);
  for (int rank = 0; rank < 2; ++rank) {
    Region region = whole_region(shard_map.shape);
    if (tap.split_axis) region[*tap.split_axis] = {split_range(tap.shape[*tap.split_axis], 2, rank)};
    shard_map.holders.push_back({rank, region});
  }
  if (tap.is_sum) shard_map.later_terms = {1};
  return shard_map;
}

void write_files(const std::vector<Tap>& taps, const ComparedFiles& files) {
  ActivationWriter variant(files.variant, "c", "variant");
  ActivationWriter reference(files.reference, "c", "reference");
  std::vector<std::string> order;
  std::vector<TapRow> rows;
  ShardMapTable shard_maps;
  for (const Tap& tap : taps) {
    order.push_back(tap.name);
    shard_maps.add(tap.name, shard_map_of(tap));
    const auto array = [&](const Values& values) { return array_of(values, DType::float32, tap.shape); };
    for (int64_t sample = 0; sample < std::ssize(tap.reference); ++sample) {
      const Values& expected = tap.reference[sample];
      const Values& actual = tap.variant.empty() ? expected : tap.variant[sample];
      reference.add_tap(sample, tap.name, array(expected));
      variant.add_tap(sample, tap.name, array(actual));
      const TapState state = actual == expected ? TapState::pass : TapState::diverged;
      TapRow& row = rows.emplace_back(
          TapRow{tap.name, sample, tap.is_missing ? TapState::missing : state, tap.shape, tap.shape});
      row.inferred = tap.inferred;
      row.figures.elements = std::ssize(expected);
      row.figures.relative_error = 1;
      row.figures.reference.min = std::ranges::min(expected);
      row.figures.reference.max = std::ranges::max(expected);
    }
    if (tap.replica.empty()) continue;
    variant.add_rank_piece(0, 0, tap.name, array(tap.variant.front()));
    variant.add_rank_piece(1, 0, tap.name, array(tap.replica));
  }
  variant.add_placements(shard_maps.to_json());
  variant.commit(order, rows);
  reference.commit(order, {});
}

// Explains the last tap of a run on two ranks.
Answer answer_for(const std::vector<Tap>& taps, bool twin_agreed = false) {
  static const Case test_case = load_text(small_case());
  const ScratchFolder folder;
  const auto reference = folder.path() / "reference.h5";
  const ComparedFiles files{folder.path() / "variant.h5", reference, reference};
  write_files(taps, files);
  Cell cell;
  cell.layout.tp = 2;
  const ComparedRun run(files, test_case, cell, twin_agreed);
  const DivergedTap diverged = load_diverged_tap(run, taps.back().name).value();
  Answer answer{.doubt = alignment_doubt(diverged),
                .wrong_columns = ranges_where(find_error_region(diverged, Rule::calibrated).columns)};
  for (const Pattern& pattern : find_patterns(diverged)) {
    answer.names += pattern.name;
    answer.evidence += pattern.evidence;
  }
  return answer;
}

std::string names_for(const Values& reference, const Values& variant) {
  return answer_for({{"a", {reference}, {variant}}}).names;
}

class Patterns : public testing::Test {
 protected:
  const Values x_ = random_table(1);
  const Values y_ = random_table(2);
  const Values z_ = random_table(3);
};

TEST_F(Patterns, AnInferredSplitNeedsAnEarlierTapThatAgreesUnderIt) {
  const Tap earlier{.name = "a", .reference = {y_}, .inferred = "tp: split on axis 2", .split_axis = 2};
  Tap wrong = earlier;
  wrong.name = "b";
  wrong.variant = {times(y_, 2)};
  EXPECT_EQ(answer_for({earlier, wrong}).names, "scaled");

  std::vector<Tap> useless(3, earlier);
  useless[0].inferred = "tp: replicated";
  useless[1].reference = {Values(y_.size(), 1)};
  useless[2].shape = {1, kRows, kWidth / 2};
  useless[2].reference[0].resize(y_.size() / 2);
  for (const Tap& other : useless) {
    const Answer answer = answer_for({other, wrong});
    EXPECT_EQ(answer.names, "");
    EXPECT_THAT(answer.doubt, HasSubstr("(tp: split on axis 2) is a guess"));
  }
}

TEST_F(Patterns, EqualWholeCopiesAreAlignedButUnequalOnesMayBeShards) {
  Tap tap{"a", {x_}, {times(x_, 2)}, "tp: replicated"};
  EXPECT_EQ(answer_for({tap}).names, "scaled");
  tap.replica = x_;
  EXPECT_EQ(answer_for({tap}).names, "");
}

TEST_F(Patterns, CallsAreNotAlignedIfOneSideMakesMore) {
  const Answer answer =
      answer_for({{.name = "a#2", .reference = {y_}, .is_missing = true}, {"a", {x_}, {times(x_, 2)}}});
  EXPECT_EQ(answer.names, "");
  EXPECT_THAT(answer.doubt, HasSubstr("only one side ran a#2"));
}

TEST_F(Patterns, StaleIsAnEarlierCallOrAnUnrelatedRow) {
  EXPECT_EQ(answer_for({{"a", {x_}}, {"a#2", {sum(x_, y_, 0.01)}, {x_}}}).names, "stale");
  const Values one_row = table_of([&](int64_t r, int64_t c) { return at(r < 2 ? x_ : y_, r, c); });
  EXPECT_EQ(answer_for({{"a", {x_}}, {"b", {y_}, {one_row}}}).evidence,
            "the values of a at the same positions: positions 0-1 of axis 1");
}

TEST_F(Patterns, AMissingTermOrAWrongVariableIsNotStale) {
  EXPECT_EQ(answer_for({{"a", {x_}}, {"b", {y_}, {x_}}}).names, "");
  for (const double size : {1e-3, 1.0, 30.0}) {
    const Values stream = sum(x_, y_, size);
    const Values one_row = table_of([&](int64_t r, int64_t c) { return at(r < 2 ? x_ : stream, r, c); });
    EXPECT_EQ(answer_for({{"a", {x_}}, {"b", {stream}, {x_}}}).names, "") << size;
    EXPECT_EQ(answer_for({{"a", {x_}}, {"b", {stream}, {one_row}}}).names, "") << size;
  }
}

TEST_F(Patterns, OtherSampleNeedsSamplesThatAreNotAlike) {
  EXPECT_EQ(answer_for({{"a", {x_, y_}, {x_, x_}}}).evidence, "sample 1 has sample 0's values");
  EXPECT_EQ(answer_for({{"a", {x_, sum(x_, y_, 0.01)}, {x_, x_}}}).names, "");
  // Positions that ignore the second sample's offset.
  const Values shifted =
      table_of([&](int64_t r, int64_t c) { return r < 5 ? at(x_, r + 3, c) : at(y_, r, c); });
  EXPECT_EQ(answer_for({{"a", {x_, shifted}, {x_, x_}}}).names, "");
}

TEST_F(Patterns, MovesAreNamedOnTheTensorsOwnAxes) {
  const Values swapped = table_of([&](int64_t r, int64_t c) { return at(x_, r, (c + 16) % kWidth); });
  const Answer answer =
      answer_for({{.name = "a", .reference = {x_}, .variant = {swapped}, .shape = {1, kRows, 4, 8}}});
  EXPECT_EQ(answer.names, "permuted_positions");
  EXPECT_THAT(answer.evidence, HasSubstr("along axis 2 in 2 blocks: 0-1 from 2-3, 2-3 from 0-1"));
}

TEST_F(Patterns, RowsOfASmallVocabularyAreNotMoved) {
  const auto embedded = [&](int64_t shift, int64_t words) {
    return table_of([&](int64_t r, int64_t c) { return at(x_, (r + shift) % words, c); });
  };
  EXPECT_EQ(names_for(embedded(0, kRows), embedded(1, kRows)), "permuted_positions");
  EXPECT_EQ(names_for(embedded(0, 3), embedded(1, 3)), "");
}

TEST_F(Patterns, AFewWrongValuesFitNothing) {
  const Values one_column = table_of([&](int64_t r, int64_t c) { return c == 3 ? 1e7 * at(y_, r, c) : 1; });
  const Values other = table_of(
      [&](int64_t r, int64_t c) { return at(one_column, r, c) * (c == 3 ? 1 + (at(z_, r, c) / 10) : 1); });
  EXPECT_EQ(names_for(one_column, other), "");
}

TEST_F(Patterns, AConstantIsNeitherScaledNorOffset) {
  const auto masked = [&](double fill) {
    return table_of([&](int64_t r, int64_t c) { return c < 4 ? fill : at(x_, r, c); });
  };
  EXPECT_EQ(names_for(masked(-100), masked(-50)), "");
  EXPECT_EQ(names_for(x_, table_of([&](int64_t r, int64_t c) { return at(x_, r, c) + at(y_, 0, c); })),
            "offset");
}

TEST_F(Patterns, TheRoundingOfAMaskConstantDoesNotHideTheError) {
  const auto masked = [&](double fill, double factor) {
    return table_of([&](int64_t r, int64_t c) { return c < 4 ? fill : factor * at(x_, r, c); });
  };
  const Answer answer = answer_for({{"a", {masked(-1e9, 1)}, {masked(-1e9 - 64, -1)}}});
  EXPECT_EQ(answer.wrong_columns, (std::vector{Range{4, kWidth}}));
  EXPECT_EQ(answer.evidence, "the reference times -1");
}

TEST_F(Patterns, ShardNormNeedsTheScalesOfANorm) {
  const Values whole = normalised(x_, kWidth);
  EXPECT_EQ(names_for(whole, normalised(x_, kWidth / 2)), "shard_norm");
  // Two heads, each with a wrong softmax denominator.
  const auto by_head = [&](int64_t r, int64_t c) { return at(whole, r, c) * (1 + (at(y_, r, c / 16) / 10)); };
  EXPECT_EQ(names_for(whole, table_of(by_head)), "");
}

TEST_F(Patterns, RotatedIsNeitherASinusoidNorASignFlip) {
  const auto rotated = [&](const Values& values) {
    return table_of([&](int64_t r, int64_t c) {
      const double angle = at(y_, r, c / 2);
      return (at(values, r, c) * std::cos(angle)) +
             (at(values, r, c ^ 1) * std::sin(angle) * (c % 2 == 0 ? -1 : 1));
    });
  };
  EXPECT_EQ(names_for(x_, rotated(x_)), "rotated");
  EXPECT_EQ(names_for(normalised(x_, 2), rotated(normalised(x_, 2))), "");
  EXPECT_EQ(names_for(x_, table_of([&](int64_t r, int64_t c) { return std::fabs(at(x_, r, c)); })), "");
}

TEST_F(Patterns, AnUnreducedSumIsNamedOnlyIfTheRanksAddUp) {
  const Tap term{.name = "down", .reference = {sum(y_, z_)}, .is_sum = true};
  Tap block{
      .name = "block", .reference = {sum(x_, sum(y_, z_))}, .variant = {sum(x_, y_)}, .replica = sum(x_, z_)};
  EXPECT_EQ(answer_for({term, block}).names, "partial_sum");
  // The sum was reduced, and then each rank added its own noise.
  block.variant = {sum(block.reference[0], random_table(4))};
  block.replica = sum(block.reference[0], random_table(5));
  EXPECT_EQ(answer_for({term, block}).names, "");
}

TEST_F(Patterns, OnlyASmallEvenErrorIsRounding) {
  const auto names_with = [&](const Values& error) {
    return answer_for({{"a", {x_}, {sum(x_, error, 1.2e-7)}}}, true).names;
  };
  EXPECT_EQ(names_with(times(y_, 2)), "rounding");
  EXPECT_EQ(names_with(times(y_, 20)), "");
  // The error is small only beside a column of outliers.
  const auto with_outliers = [&](const Values& rest, double size) {
    return table_of([&](int64_t r, int64_t c) { return c == 0 ? size : at(rest, r, c); });
  };
  const Tap tap{"a", {with_outliers(times(x_, 1e-6), 100)}, {with_outliers(times(y_, 1e-6), 100)}};
  EXPECT_EQ(answer_for({tap}, true).names, "");
}

}  // namespace
}  // namespace lockstep::explain
