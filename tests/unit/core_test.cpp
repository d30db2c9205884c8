#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "core/array.h"
#include "core/error.h"
#include "core/glob.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

Array ascending(const Shape& shape) {
  Array array(DType::int32, shape);
  std::iota(array.as<int32_t>().begin(), array.as<int32_t>().end(), 0);
  return array;
}

std::vector<int32_t> values_of(const Array& array) {
  return {array.as<int32_t>().begin(), array.as<int32_t>().end()};
}

TEST(Glob, OnlyTheStarIsSpecial) {
  EXPECT_TRUE(glob_matches("blocks.*.attn*", "blocks.10.attn.to_q"));
  EXPECT_TRUE(glob_matches("output[0]", "output[0]"));
  EXPECT_TRUE(glob_matches("*", ""));
  EXPECT_FALSE(glob_matches("output[0]", "output0"));
  EXPECT_FALSE(glob_matches("a?c", "abc"));
  EXPECT_FALSE(glob_matches("ab*ba", "aba"));
}

TEST(SplitRange, GivesTheRemainderToTheFirstParts) {
  EXPECT_EQ(split_range(7, 3, 0), (Range{0, 3}));
  EXPECT_EQ(split_range(7, 3, 2), (Range{5, 7}));
  EXPECT_EQ(split_range(1, 2, 1), (Range{1, 1}));
  EXPECT_THAT(split_segments({3, 4}, 2, 1), ElementsAre(Range{2, 3}, Range{5, 7}));
}

TEST(ConsecutiveRanges, GroupsSortedIndices) {
  EXPECT_THAT(consecutive_ranges({0, 1, 2, 5}), ElementsAre(Range{0, 3}, Range{5, 6}));
  EXPECT_THAT(consecutive_ranges({}), ElementsAre());
}

TEST(Array, TakesAndPutsRanges) {
  const Array whole = ascending({2, 4});
  EXPECT_THAT(values_of(whole.take(0, {{1, 2}})), ElementsAre(4, 5, 6, 7));
  const Array part = whole.take(1, {{3, 4}, {0, 1}});
  EXPECT_THAT(values_of(part), ElementsAre(3, 0, 7, 4));

  Array target = Array::zeros(DType::int32, {2, 4});
  put(part, {{{0, 2}}, {{3, 4}, {0, 1}}}, target);
  EXPECT_THAT(values_of(target), ElementsAre(0, 0, 0, 3, 4, 0, 0, 7));
  EXPECT_THROW(put(part, whole_region({2, 4}), target), std::logic_error);
  EXPECT_THROW(whole.take(1, {{3, 5}}), std::logic_error);
}

TEST(Diagnostic, PointsAtTheColumn) {
  EXPECT_EQ(to_string(Diagnostic{{"a.yaml", 3, 7, "seed: x"}, "not a number"}),
            "a.yaml:3:7: error: not a number\n  seed: x\n        ^");
  EXPECT_EQ(suggestion("ulyses", {"ring", "ulysses"}), "; did you mean 'ulysses'?");
  EXPECT_EQ(suggestion("pipeline", {"ring", "ulysses"}), "; expected one of ring, ulysses");
}

}  // namespace
}  // namespace lockstep
