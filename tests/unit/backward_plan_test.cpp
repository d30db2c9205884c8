#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cases/tap_name.h"
#include "plan/check_model_kind.h"
#include "plan/plan.h"
#include "unit/case_text.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Case python_case(const std::string& more) {
  return load_text("model: {python: 'nets:Net'}\ninputs: {x: {shape: [batch]}}\n" + more);
}

std::vector<std::string> reference_ids(const Plan& plan) {
  std::vector<std::string> ids;
  for (const Run& run : plan.runs) {
    if (run.role == Role::reference) ids.push_back(run.id);
  }
  return ids;
}

constexpr const char* kMatrix = "matrix: {batch: [2, 3], layout: [{}, {tp: 2}, {dp: 2}]}\n";

TEST(BackwardPlan, EachBatchAndItsDivisionHasAReference) {
  const Plan plan = with_jitter_runs(make_plan({python_case(std::string("backward: true\n") + kMatrix)}));
  const std::string id = "c/reference,seed=0,dtype=float32,batch=";
  EXPECT_THAT(reference_ids(plan), ElementsAre(id + "2", id + "2,shards=2", id + "3", id + "3,shards=2"));
  for (size_t i = 0; i < plan.runs.size(); ++i) {
    EXPECT_EQ(plan.runs[i].reference.has_value(), plan.runs[i].role != Role::reference) << plan.runs[i].id;
    EXPECT_LE(plan.runs[i].reference.value_or(0), i);
  }
}

TEST(BackwardPlan, AStepIsComparedWithOneOnTheWholeBatchAndHasNoWarmUp) {
  const Case test_case = python_case(std::string("backward: {step: 'nets:step'}\n") + kMatrix);
  EXPECT_EQ(reference_ids(make_plan({test_case})).size(), 2);
  EXPECT_FALSE(test_case.patches.at(kNoPatch).check.warm_up);
  EXPECT_EQ(samples_run(test_case, {.batch = 2}), 3);
  EXPECT_EQ(samples_run(test_case, {.batch = 2, .layout = {.dp = 2}}), 2);
}

TEST(BackwardPlan, AStepNeedsASampleOnEveryRank) {
  const Plan plan = make_plan({python_case("backward: {step: 'nets:step'}\nmatrix: {layout: {fsdp: 2}}")});
  EXPECT_THAT(plan.combinations.at(0).skip_reason, HasSubstr("a sample for each of 2 ranks"));
}

TEST(BackwardPlan, FalseIsTheDefault) {
  EXPECT_THAT(reference_ids(make_plan({python_case("backward: false")})),
              ElementsAre("c/reference,seed=0,dtype=float32"));
}

TEST(BackwardPlan, WhatCannotRunIsRefusedByName) {
  const auto errors = [](const Case& test_case) { return errors_of([&] { check_model_kind(test_case); }); };
  EXPECT_THAT(
      errors(load_text(small_case("backward: true"))),
      ElementsAre(
          "3:1: 'backward' needs a Python model; the built-in family 'qwen_image' has only a forward"));
  EXPECT_THAT(errors(python_case("backward: true\nreference: {model: {family: mochi}}")),
              ElementsAre(HasSubstr("'mochi'")));
  EXPECT_THAT(errors(python_case("backward: true\nreference: {layout: {tp: 2}}")),
              ElementsAre(HasSubstr("on one rank")));
}

TEST(BackwardPlan, AGlobForAModuleDoesNotMatchItsGradients) {
  EXPECT_FALSE(glob_matches_tap("blocks.0.*", "grad:blocks.0.up.weight"));
  EXPECT_TRUE(glob_matches_tap("grad:blocks.0", "grad:blocks.0#2[1]"));
  EXPECT_TRUE(is_selected({TapSelection::Kind::blocks}, "grad:blocks.0.up.weight"));
}

}  // namespace
}  // namespace lockstep
