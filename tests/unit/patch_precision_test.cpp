#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cases/tap_name.h"
#include "compare/rules.h"
#include "plan/plan.h"
#include "unit/arrays.h"
#include "unit/case_text.h"

namespace lockstep {
namespace {

Plan lowered_plan(const std::string& more) {
  return make_plan({load_text(small_case(
      "patches:\n  half: {autocast: bf16}\n  both: {use: [half, fused_qkv]}\n  own: {precision: float16}\n" +
      more))});
}

const Patch& patch_of_run(const Plan& plan, std::optional<size_t> run) {
  return plan.cases[0].patches.at(plan.runs.at(run.value_or(plan.runs.size())).cell.patch);
}

TEST(LowerPrecision, TheTwinKeepsAllOfAPatchButItsAutocast) {
  const Plan plan = lowered_plan("matrix: {patch: [both, own]}");
  EXPECT_EQ(patch_of_run(plan, plan.combinations[0].run).autocast, DType::bfloat16);
  EXPECT_EQ(patch_of_run(plan, plan.combinations[0].twin).autocast, std::nullopt);
  EXPECT_THAT(patch_of_run(plan, plan.combinations[0].twin).built_in, testing::ElementsAre("fused_qkv"));
  EXPECT_EQ(plan.combinations[1].twin, std::nullopt);
}

TEST(LowerPrecision, OnlyTheCombinationsOwnReferenceIsUnderAutocast) {
  std::vector<std::string> lowered;
  const Plan plan = lowered_plan("reference: {patch: half}\nmatrix: {patch: none}");
  for (size_t i = 0; i < plan.runs.size(); ++i) {
    if (patch_of_run(plan, i).autocast) lowered.push_back(plan.runs[i].id);
  }
  EXPECT_THAT(lowered, testing::ElementsAre("c/reference,seed=0,dtype=float32"));
  // Two references, one oracle, the twin and the combination.
  EXPECT_EQ(plan.runs.size(), 5);
}

// For an oracle of ones, a float32 reference that is `steps` of its epsilon off, and a bfloat16 variant.
TapState state_when_lowered(double steps, double error) {
  const auto all = [](double value) { return array_of(std::vector(64, value), DType::float64); };
  return apply_rule(all(1 + (steps * epsilon_of(DType::float32))), all(1 + error), all(1),
                    tolerance_for({}, DType::float32, DType::bfloat16, DType::float32))
      .state;
}

TEST(LowerPrecision, TheLimitGrowsWithTheReferencesOwnNoiseUpToATenth) {
  // Three times bfloat16's epsilon is 2.34%.
  EXPECT_EQ(state_when_lowered(0, 0.023), TapState::pass);
  EXPECT_EQ(state_when_lowered(0, 0.024), TapState::diverged);
  EXPECT_EQ(state_when_lowered(2, 0.046), TapState::pass);
  EXPECT_EQ(state_when_lowered(2, 0.047), TapState::diverged);
  EXPECT_EQ(state_when_lowered(1000, 0.099), TapState::pass);
  EXPECT_EQ(state_when_lowered(1000, 0.101), TapState::diverged);
  EXPECT_EQ(state_when_lowered(10000, 0.01), TapState::inconclusive);
}

TEST(CompiledRegion, ContainsOnlySubmodules) {
  EXPECT_TRUE(is_inside_compiled({"blocks.*:feed"}, "blocks.1.up#2[0]"));
  EXPECT_FALSE(is_inside_compiled({"blocks.*"}, "blocks.1"));
  EXPECT_FALSE(is_inside_compiled({"blocks.1"}, "blocks.10.up"));
  EXPECT_TRUE(is_inside_compiled({":forward"}, "head"));
  EXPECT_FALSE(is_inside_compiled({":forward"}, "output[1]"));
}

}  // namespace
}  // namespace lockstep
