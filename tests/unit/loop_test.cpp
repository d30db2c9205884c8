#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "compare/budget_rule.h"
#include "compare/step_index.h"
#include "plan/check_model_kind.h"
#include "results/verdict.h"
#include "unit/arrays.h"
#include "unit/case_text.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string loop_case(const std::string& more) {
  return "model: {python: 'nets:Net'}\ninputs: {x: {shape: [batch]}}\n" + more;
}

TEST(Steps, KeepTakesNumbersAndRanges) {
  const StepsSpec steps = load_text(loop_case("steps: {module: unet, keep: [0, 10-12]}")).steps.value();
  EXPECT_EQ(steps.module, "unet");
  EXPECT_THAT(steps.keep, ElementsAre(Range{0, 1}, Range{10, 13}));
}

TEST(Steps, BadValuesGetOneError) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"steps: 50", "a glob of the module that the loop calls"},
           {"steps: {keep: [1]}", "module"},
           {"steps: {module: unet, keep: [-1]}", "steps that count from 0"},
           {"steps: {module: unet, keep: [5-2]}", "steps that count from 0"},
           {"patches: {p: {approximate: 0.05}}", "a budget, such as"},
           {"patches: {p: {approximate: {}}}", "a budget, such as"},
           {"patches: {p: {approximate: }}", "a budget, such as"},
           {"patches: {p: {approximate: {psnr: }}}", "decibels"},
           {"patches: {p: {approximate: {cosine: 99}}}", "below 1"}})
    EXPECT_THAT(errors_in(loop_case(text)), ElementsAre(HasSubstr(message))) << text;
}

TEST(Steps, AreRefusedWhereTheyWouldBeIgnored) {
  const auto errors = [](const std::string& text) {
    return errors_of([&] { check_model_kind(load_text(text)); });
  };
  EXPECT_THAT(errors(small_case("steps: blocks.0")), ElementsAre(HasSubstr("a built-in family has no loop")));
  EXPECT_THAT(errors(loop_case("steps: unet\nbackward: true")), ElementsAre(HasSubstr("'backward'")));
  EXPECT_THAT(errors(loop_case("backward: true\npatches: {p: {approximate: {psnr: 9}}}\nmatrix: {patch: p}")),
              ElementsAre(HasSubstr("a budget does not cover 'backward'")));
}

TEST(StepIndex, NamesTheStepAndBranchOfEachTapInTheLoop) {
  const Json steps = Json::parse(R"({"inputs": {"net.inputs.x": "net"}, "calls": [
      {"tap": "net", "step": 0, "branch": "cond"}, {"tap": "net#2", "step": 0, "branch": "uncond"},
      {"tap": "net#3", "step": 1, "branch": "cond"}]})");
  const StepIndex index(steps, {"text.0", "net.inputs.x", "net", "net.inputs.x#2", "net.up#2", "net.up#3",
                                "net#2[0]", "net#2[1]", "guide.0", "net.inputs.x#3", "net#3", "vae.0"});
  EXPECT_EQ(index.step_count(), 2);
  EXPECT_EQ(index.with_steps("text.0, net.up#2; net.up#3 and net#2[1]"),
            "text.0, net.up (step 0, branch uncond); net.up#3 (step 0, branch uncond) and net[1] (step 0, "
            "branch uncond)");
  EXPECT_EQ(index.with_steps("guide.0 net#3 vae.0"), "guide.0 (step 0) net (step 1) vae.0");
}

Finding against_budget(const Array& reference, const Array& variant, const ErrorBudget& budget) {
  return apply_budget(reference, variant, measure(reference, variant, std::nullopt, {}), budget);
}

TEST(ErrorBudget, ThePeakDependsOnTheKindOfImage) {
  const auto psnr = [](const std::vector<double>& values, double error, DType dtype = DType::float64) {
    return against_budget(array_of(values, dtype), array_of({values[0] + error, values[1] - error}, dtype),
                          {})
        .figures.psnr;
  };
  EXPECT_NEAR(psnr({0.2, 0.5}, 0.01), 40, 1e-9);
  EXPECT_NEAR(psnr({-0.2, 0.5}, 0.02), 40, 1e-9);
  EXPECT_NEAR(psnr({-4, 6}, 0.1), 40, 1e-9);
  EXPECT_NEAR(psnr({10, 200}, 1, DType::uint8), 48.1308, 1e-4);
}

TEST(ErrorBudget, NoLimitLetsZerosOrNanPass) {
  const Array reference = array_of({3, 4});
  for (const ErrorBudget& budget : {ErrorBudget{0.5}, ErrorBudget{.cosine = 0.5}, ErrorBudget{.psnr = 5}}) {
    EXPECT_EQ(against_budget(reference, array_of({3, 4.1}), budget).state, TapState::pass);
    EXPECT_EQ(against_budget(reference, array_of({0, 0}), budget).state, TapState::diverged);
    EXPECT_EQ(against_budget(reference, array_of({3, std::nan("")}), budget).state, TapState::diverged);
  }
}

TEST(ErrorBudget, TokensCountAsRightOrWrong) {
  const Finding finding = against_budget(array_of({900, 901, 902, 903}, DType::int64),
                                         array_of({900, 901, 902, 904}, DType::int64), {0.1});
  EXPECT_EQ(finding.figures.relative_error, 0.25);
  EXPECT_EQ(finding.state, TapState::diverged);
}

TEST(ApproximatePatch, UnderALayoutItPassesOnlyIfTheCheckOnOneRankDoes) {
  const Plan plan = make_plan(
      {load_text(loop_case("patches: {p: {python: 'nets:p', approximate: {psnr: 30}}}\n"
                           "matrix: {dtype: bfloat16, batch: 4, patch: p, layout: [{}, {dp: 2, tp: 2}]}"))});
  EXPECT_FALSE(plan.combinations[0].one_rank || plan.combinations[0].twin);
  const Combination& wide = plan.combinations[1];
  const auto [run, twin] = wide.one_rank.value();
  EXPECT_EQ(plan.runs[run].cell.batch, 2);
  EXPECT_EQ(plan.runs[plan.runs[run].reference.value()].cell.patch, "p");

  std::vector<Outcome> outcomes(plan.runs.size(), {.end = Outcome::End::finished, .compared = 1});
  outcomes[wide.run.value()].approximation.emplace();
  EXPECT_EQ(judge(plan, wide, outcomes).status, Status::pass);
  outcomes[twin.value()].divergence = {.tap = "up"};
  EXPECT_EQ(judge(plan, wide, outcomes).divergence_kind, DivergenceKind::logic);
  outcomes[run].end = Outcome::End::timeout;
  EXPECT_EQ(judge(plan, wide, outcomes).status, Status::timeout);
}

}  // namespace
}  // namespace lockstep
