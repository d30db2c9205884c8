#include "plan/plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "plan/file_name.h"
#include "unit/case_text.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Plan plan_of(const std::string& more, const Selection& selection = {}) {
  return make_plan({load_text(small_case(more))}, selection);
}

template <typename T>
std::vector<std::string> ids(const std::vector<T>& items) {
  std::vector<std::string> all;
  all.reserve(items.size());
  for (const T& item : items) all.push_back(item.id);
  return all;
}

std::string skip_reason(const std::string& more, const Selection& selection = {}) {
  const Plan plan = plan_of(more, selection);
  EXPECT_EQ(plan.runs.empty(), !plan.combinations.at(0).skip_reason.empty());
  return plan.combinations.at(0).skip_reason;
}

constexpr const char* kSweep =
    "presets: {big: {}}\n"
    "matrix:\n"
    "  preset: [default, big]\n"
    "  seed: [0, 1, 2]\n"
    "  dtype: [bfloat16, float32]\n"
    "  batch: [1, 2]\n"
    "  layout: [{}, {dp: 2}, {tp: 4}]\n"
    "  exclude: [{dtype: float32, layout: {tp: 4}}]\n";

TEST(Plan, AnIdOmitsOptionalAxesAtTheirDefaults) {
  EXPECT_EQ(combination_id("c", {}), "c/seed=0,dtype=float32,batch=1");
  const Layout layout{.ring = 2, .ulysses = 4, .tp = 2, .tp_sequence = true};
  EXPECT_EQ(combination_id("c", {"big", -1, DType::float16, 2, true, "fused_qkv", layout}),
            "c/"
            "seed=-1,dtype=float16,batch=2,preset=big,padding=trim,patch=fused_qkv,ring=2,ulysses=4,tp=2,tp_"
            "sequence=true");
  EXPECT_EQ(layout_json(layout).dump(), R"({"ring":2,"ulysses":4,"tp":2,"tp_sequence":true})");
  EXPECT_EQ(layout_json({}).dump(), "{}");
}

TEST(Plan, HalfPrecisionGetsATwinThatTheMatrixDoesNotList) {
  const Plan plan = plan_of("matrix: {dtype: bfloat16, batch: 2}");
  EXPECT_THAT(ids(plan.runs),
              ElementsAre("c/reference,seed=0,dtype=float32", "c/oracle,seed=0,dtype=float32",
                          "c/seed=0,dtype=float32,batch=2", "c/reference,seed=0,dtype=bfloat16",
                          "c/oracle,seed=0,dtype=bfloat16", "c/seed=0,dtype=bfloat16,batch=2"));
  EXPECT_EQ(plan.combinations.at(0).run, 5U);
  EXPECT_EQ(plan.combinations.at(0).twin, 2U);
  EXPECT_EQ(plan.runs[5].reference, 3U);
  EXPECT_EQ(plan.runs[5].oracle, 4U);
  EXPECT_EQ(plan.runs[4].role, Role::oracle);
  EXPECT_EQ(plan.runs[4].cell, Cell{.dtype = DType::bfloat16});
}

TEST(Plan, ATwinIsTheListedCombinationsOwnRun) {
  const Plan plan = plan_of("matrix: {dtype: [float16, bfloat16, float32], batch: 2}");
  EXPECT_EQ(plan.runs.size(), 9U);
  EXPECT_EQ(plan.combinations.at(0).twin, plan.combinations.at(2).run);
  EXPECT_EQ(plan.combinations.at(1).twin, plan.combinations.at(2).run);
  EXPECT_FALSE(plan.combinations.at(2).twin);
}

TEST(Plan, OnlyTheCalibratedRuleNeedsOraclesAndTwins) {
  const std::string matrix = "matrix: {dtype: bfloat16, batch: 2}\n";
  EXPECT_THAT(ids(plan_of(matrix + "check: {rule: allclose}").runs),
              ElementsAre("c/reference,seed=0,dtype=bfloat16", "c/seed=0,dtype=bfloat16,batch=2"));
  EXPECT_EQ(plan_of(matrix + "check: {float32_twin: false}").runs.size(), 3U);
  EXPECT_EQ(plan_of("patches: {p: {use: fused_qkv, check: {rule: bitwise}}}\nmatrix: {patch: p}").runs.size(),
            2U);
}

TEST(Plan, TheReferencesOwnCellRepeatsIt) {
  const Plan plain = plan_of("matrix: {dtype: bfloat16}");
  ASSERT_EQ(plain.runs.size(), 2U);
  EXPECT_TRUE(plain.runs[1].repeats_reference);
  for (const char* more :
       {"check: {repeatable: false}", "reference: {device: cpu}", "reference: {layout: {tp: 2}}"}) {
    const Plan plan = plan_of(more);
    EXPECT_FALSE(plan.runs.back().repeats_reference) << more;
    EXPECT_TRUE(plan.runs.back().oracle) << more;
  }
  const Plan moved =
      plan_of("reference: {patch: fused_qkv, layout: {tp: 2}}\nmatrix: {patch: fused_qkv, layout: {tp: 2}}");
  EXPECT_EQ(moved.runs.front().cell, (Cell{.patch = "fused_qkv", .layout = {.tp = 2}}));
  EXPECT_TRUE(moved.runs.back().repeats_reference);
}

TEST(Plan, SkipsWithAReason) {
  EXPECT_EQ(skip_reason("matrix: {layout: {dp: 2}}"), "dp=2 is above the batch of 1");
  EXPECT_EQ(skip_reason("matrix: {layout: {dp: 2}, batch: 2}"), "");
  EXPECT_EQ(skip_reason("patches: {p: {dense: x}}\nmatrix: {patch: p}"), "patch p needs a layout with tp");
  EXPECT_EQ(
      skip_reason("patches: {p: {use: fault.mask_not_interleaved}}\nmatrix: {patch: p, layout: {sp: 2}}"),
      "patch p needs a layout with ulysses");
  EXPECT_EQ(skip_reason("matrix: {padding: trim}"), "no dim has lengths, so there is nothing to trim");
  EXPECT_EQ(skip_reason("dims: {n: {size: 2, lengths: 1}}\nmatrix: {padding: trim}"), "");
  const Selection two{.skip_wider_than = 2};
  EXPECT_EQ(skip_reason("matrix: {layout: {tp: 2}}", two), "");
  EXPECT_EQ(skip_reason("matrix: {layout: {tp: 4}}", two), "it needs 4 ranks, more than the 2 available");
  EXPECT_EQ(skip_reason("reference: {layout: {tp: 4}}", two),
            "its reference needs 4 ranks, more than the 2 available");
}

TEST(Plan, RunsFollowWhatTheyAreComparedWithAndKeepASeedTogether) {
  const Plan plan = plan_of(kSweep);
  EXPECT_EQ(plan.combinations.size(), 60U);
  std::vector<std::pair<std::string, int64_t>> groups;
  for (size_t i = 0; i < plan.runs.size(); ++i) {
    const auto& run = plan.runs[i];
    const std::pair group(run.cell.preset, run.cell.seed);
    if (groups.empty() || groups.back() != group) groups.push_back(group);
    if (run.role != Role::variant) continue;
    ASSERT_LT(run.reference.value(), i);
    EXPECT_LT(run.oracle.value_or(0), i);
    EXPECT_EQ(plan.runs[*run.reference].cell, (Cell{run.cell.preset, run.cell.seed, run.cell.dtype}));
  }
  EXPECT_EQ(groups.size(), 6U);
}

TEST(Plan, TheResolvedCaseGivesEveryRunOfAnySelection) {
  const Case loaded = load_text(small_case(kSweep), {"matrix.seed=[1, 5]"});
  const Plan whole = make_plan({load_text(loaded.resolved)});
  std::map<std::string, lockstep::Run> by_id;
  for (const auto& run : whole.runs) EXPECT_TRUE(by_id.emplace(run.id, run).second);
  for (const Selection& selection : {Selection{.only = {"*bfloat16*tp=4"}}, Selection{.shard = {{1, 3}}},
                                     Selection{.skip_wider_than = 1}}) {
    const Plan part = make_plan({loaded}, selection);
    ASSERT_FALSE(part.runs.empty());
    for (const auto& run : part.runs) {
      EXPECT_EQ(by_id.at(run.id).cell, run.cell);
      EXPECT_EQ(by_id.at(run.id).file, run.file);
    }
  }
}

TEST(Plan, SelectsByGlobAndTag) {
  const std::vector<Case> cases{load_text(small_case("name: a\ntags: [smoke]")),
                                load_text(small_case("name: b\nmatrix: {seed: [1, 10]}"))};
  EXPECT_THAT(ids(make_plan(cases, {.tags = {"smoke"}}).combinations),
              ElementsAre("a/seed=0,dtype=float32,batch=1"));
  const Plan one = make_plan(cases, {.only = {"*seed=1,*"}});
  EXPECT_THAT(ids(one.combinations), ElementsAre("b/seed=1,dtype=float32,batch=1"));
  EXPECT_EQ(one.case_of(one.runs.at(0)).name, "b");
  EXPECT_THAT(errors_of([&] { make_plan(cases, {.tags = {"smoke", "smok"}}); }),
              ElementsAre("0:0: no case has the tag 'smok'; did you mean 'smoke'?"));
  EXPECT_THAT(
      errors_of([&] { make_plan(cases, {.only = {"a/*", "tp=2"}}); }),
      ElementsAre(
          "0:0: --only 'tp=2' matches no combination; an id looks like a/seed=0,dtype=float32,batch=1"));
}

TEST(Plan, ShardsShareNoRunAndCoverEverything) {
  std::vector<std::string> combinations;
  std::set<std::string> runs;
  for (int index = 0; index < 3; ++index) {
    const Plan shard = plan_of(kSweep, {.shard = {{index, 3}}});
    EXPECT_EQ(shard.combinations.size(), 20U);
    for (const Combination& combination : shard.combinations) combinations.push_back(combination.id);
    for (const auto& run : shard.runs) EXPECT_TRUE(runs.insert(run.id).second) << run.id;
  }
  EXPECT_THAT(combinations, testing::UnorderedElementsAreArray(ids(plan_of(kSweep).combinations)));
  EXPECT_THAT(plan_of(kSweep, {.shard = {{6, 1'000'000'000}}}).combinations, IsEmpty());
  EXPECT_THAT(errors_of([] { plan_of("", {.shard = {{2, 2}}}); }),
              ElementsAre("0:0: --shard 2/2 is out of range; shards count from 0"));
}

TEST(Plan, ShardsBalanceUnevenGroups) {
  const std::string uneven =
      "matrix: {seed: [0, 1, 2, 3], batch: [1, 2, 3], exclude: {seed: [0, 1, 2], batch: [2, 3]}}";
  for (const int index : {0, 1}) EXPECT_EQ(plan_of(uneven, {.shard = {{index, 2}}}).combinations.size(), 3U);
}

TEST(Plan, FileNamesAreReadableSafeShortAndDistinct) {
  // The hash is XXH64 of the id, here the algorithm's published value for "abc".
  EXPECT_EQ(activation_file_name("abc"), "activations/abc-44bc2cf5ad770999.h5");
  EXPECT_THAT(activation_file_name("qwen-image/seed=0,tp=2"),
              testing::StartsWith("activations/qwen-image_seed=0,tp=2-"));
  const std::string lengthy(500, 'x');
  std::set<std::string> names;
  for (const std::string& id : std::vector<std::string>{"../../a", "/a", "-a", "a b", "a_b", "é", "è",
                                                        lengthy + "1", lengthy + "2"}) {
    const std::string name = activation_file_name(id);
    EXPECT_THAT(name, testing::MatchesRegex("activations/[A-Za-z0-9_][A-Za-z0-9_.,=-]{1,140}\\.h5"));
    EXPECT_TRUE(names.insert(name).second) << id;
  }
}

}  // namespace
}  // namespace lockstep
