#include "compare/weight_digests.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

namespace lockstep {
namespace {

using WeightRows = std::vector<std::vector<float>>;

WeightRows drawn_rows(int count, int width, unsigned seed) {
  std::mt19937 engine(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  WeightRows rows(count, std::vector<float>(width));
  for (auto& row : rows) std::ranges::generate(row, [&] { return uniform(engine); });
  return rows;
}

// An index of -1 gives a row of zeros.
WeightRows picked_rows(const WeightRows& rows, const std::vector<int>& indices, float divisor = 1) {
  WeightRows result;
  for (const int index : indices) {
    result.push_back(index < 0 ? std::vector<float>(rows[0].size()) : rows[index]);
    for (float& value : result.back()) value /= divisor;
  }
  return result;
}

WeightRows transposed_rows(const WeightRows& rows) {
  WeightRows result(rows[0].size());
  for (const auto& row : rows) {
    for (size_t j = 0; j < row.size(); ++j) result[j].push_back(row[j]);
  }
  return result;
}

Json digest_of_rows(const WeightRows& rows) {
  uint64_t nonzero = 0;
  uint64_t sum = 0;
  std::array<uint64_t, 2> moments{};
  double magnitude = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    for (size_t j = 0; j < rows[i].size(); ++j) {
      const auto bits = static_cast<uint64_t>(std::bit_cast<int32_t>(rows[i][j]));
      nonzero += bits == 0 ? 0 : 1;
      sum += bits;
      moments = {moments[0] + (i * bits), moments[1] + (j * bits)};
      magnitude += std::abs(rows[i][j]);
    }
  }
  return {{"dtype", "float32"}, {"shape", {rows.size(), rows[0].size()}},
          {"nonzero", nonzero}, {"sum", sum},
          {"moments", moments}, {"magnitude", magnitude}};
}

class WeightDigests : public testing::Test {
 protected:
  // What is said if the module's own tap diverges.
  std::string said(const std::vector<WeightRows>& ranks, const std::string& name = "a.b.w",
                   const std::optional<std::string>& tap = "a.b") const {
    std::vector<Json> by_rank;
    by_rank.reserve(ranks.size());
    for (const WeightRows& each : ranks)
      by_rank.push_back(each.empty() ? Json() : Json{{name, digest_of_rows(each)}});
    return describe(compare_digests({{name, digest_of_rows(whole)}}, by_rank), tap);
  }
  WeightRows rows(const std::vector<int>& indices, float divisor = 1) const {
    return picked_rows(whole, indices, divisor);
  }
  WeightRows columns(const std::vector<int>& indices) const {
    return transposed_rows(picked_rows(transposed_rows(whole), indices));
  }

  WeightRows whole = drawn_rows(6, 6, 1);
  WeightRows other = drawn_rows(6, 6, 2);
  WeightRows top = rows({0, 1, 2});
  WeightRows bottom = rows({3, 4, 5});
  WeightRows zeros = rows({-1, -1, -1, -1, -1, -1});
};

TEST_F(WeightDigests, NoRightWayToHoldAWeightIsBlamed) {
  const std::map<std::string, std::vector<WeightRows>> ways{
      {"replicas", {whole, whole, whole}},
      {"rows", {top, bottom}},
      {"columns", {columns({0, 1}), columns({2, 3}), columns({4, 5})}},
      {"uneven", {rows({0, 1, 2, 3}), rows({4, 5}), {}}},
      {"padded", {rows({0, 1, 2, 3}), rows({4, 5, -1, -1}), rows({-1, -1, -1, -1})}},
      {"masked", {rows({0, 1, 2, -1, -1, -1}), rows({-1, -1, -1, 3, 4, 5})}},
      {"replicas of shards", {top, bottom, top, bottom}},
      {"replicated heads", {top, top, bottom, bottom}},
      {"unevenly replicated", {top, top, bottom}},
      {"two mesh axes", {rows({0, 1}), rows({3, 4}), rows({2}), rows({5})}},
      {"one stage", {{}, whole}},
      {"packed", {rows({0, 2, 4}), rows({1, 3, 5})}},
      {"packed, one key head", {rows({0, 4, 5}), rows({1, 4, 5}), rows({2, 4, 5}), rows({3, 4, 5})}},
      {"the same, replicated",
       {rows({0, 1, 4, 5}), rows({2, 3, 4, 5}), rows({0, 1, 4, 5}), rows({2, 3, 4, 5})}},
      {"transposed", {transposed_rows(whole)}},
      {"transposed shards", {transposed_rows(top), transposed_rows(bottom)}},
      {"larger", {drawn_rows(8, 6, 3)}}};
  for (const auto& [way, ranks] : ways) EXPECT_EQ(said(ranks), "") << way;
}

TEST_F(WeightDigests, ABiasMayBeOnOneRankOrDivided) {
  const WeightRows third = rows({0, 1, 2, 3, 4, 5}, 3);
  EXPECT_EQ(said({whole, zeros, whole, zeros}, "a.b.bias"), "");
  EXPECT_EQ(said({third, third, third}, "a.b.bias"), "");
  EXPECT_NE(said({third, third}, "a.b.bias"), "");
  EXPECT_NE(said({zeros, zeros}, "a.b.bias"), "");
  EXPECT_NE(said({third, third, third}), "");
}

TEST_F(WeightDigests, WrongValuesAreNamedWithTheirRanks) {
  const std::string lead = "the weight a.b.w differs from the reference's";
  const WeightRows unloaded = picked_rows(other, {0, 1, 2});
  EXPECT_EQ(said({other}), lead);
  EXPECT_EQ(said({whole, other}), lead + " on rank 1");
  EXPECT_EQ(said({whole, zeros}), lead + " on rank 1");
  EXPECT_EQ(said({other, drawn_rows(6, 6, 3)}), lead + ", and between ranks 0, 1");
  EXPECT_EQ(said({top, unloaded}), lead + " on ranks 0, 1");
  EXPECT_EQ(said({top, rows({-1, -1, -1})}), lead + " on ranks 0, 1");
  EXPECT_EQ(said({top, bottom, top, unloaded}), lead + " on rank 3");
  EXPECT_EQ(said({top, top}), lead + " (ranks 0, 1 hold the same shard)");
  EXPECT_EQ(said({rows({0, 1}), rows({4, 5}), rows({4, 5})}), lead + " (ranks 1, 2 hold the same shard)");
}

TEST_F(WeightDigests, AnotherOrderIsMentionedOnlyNextToADivergence) {
  const std::string text = "the weight a.b.w has the reference's values in another order";
  const WeightRows swapped = rows({2, 3, 0, 1, 4, 5});
  for (const char* tap : {"a.b", "a.c#2", "a", "output"}) EXPECT_EQ(said({swapped}, "a.b.w", tap), text);
  EXPECT_EQ(said({swapped}, "a.b.w", "ab.c"), "");
  EXPECT_EQ(said({swapped}, "a.b.w", std::nullopt), "");
  EXPECT_EQ(said({whole, zeros}, "a.b.w", std::nullopt), "");
  EXPECT_EQ(said({bottom, top}), text + " on ranks 0, 1");
  EXPECT_EQ(said({columns({2, 3}), columns({4, 5}), columns({0, 1})}), text + " on ranks 0-2");
}

TEST_F(WeightDigests, OnlyARankWithSomeOfTheLayersMayRenumberThem) {
  const Json first = digest_of_rows(whole);
  const Json second = digest_of_rows(other);
  const Json reference{{"l.0.w", first}, {"l.1.w", second}};
  const auto about = [&](const std::vector<Json>& ranks) {
    return describe(compare_digests(reference, ranks), std::nullopt);
  };
  EXPECT_EQ(about({Json{{"l.0.w", first}}, Json{{"l.0.w", second}}}), "");
  EXPECT_EQ(about({Json{{"l.0.w", second}, {"l.1.w", first}}}),
            "the weight l.0.w differs from the reference's, like l.1.w");
}

TEST_F(WeightDigests, AnotherDtypeOrNameIsNotCompared) {
  Json half = digest_of_rows(other);
  half["dtype"] = "bfloat16";
  const Json right = digest_of_rows(whole);
  const DigestDifferences found = compare_digests({{"a", right}, {"b", right}, {"c", right}},
                                                  {Json{{"a", half}, {"b", right}, {"d", right}}});
  EXPECT_EQ(found.compared, 1);
  EXPECT_TRUE(found.differing.empty());
  EXPECT_EQ(compare_digests({}, {Json{{"a", right}}}).compared, 0);
}

TEST_F(WeightDigests, PartsJoinToTheDigestOfTheWhole) {
  for (const Json& joined :
       {joined_digest({digest_of_rows(rows({0, 1})), digest_of_rows(rows({2, 3, 4, 5}))}, 0),
        joined_digest({digest_of_rows(columns({0})), digest_of_rows(columns({1, 2, 3, 4, 5}))}, 1)}) {
    for (const char* key : {"shape", "nonzero", "sum", "moments"})
      EXPECT_EQ(joined.at(key), digest_of_rows(whole).at(key));
  }
  EXPECT_TRUE(joined_digest({digest_of_rows(top), digest_of_rows(whole)}, 1).is_null());
}

}  // namespace
}  // namespace lockstep
