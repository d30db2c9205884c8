#include "results/verdict.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "unit/case_text.h"

namespace lockstep {
namespace {

using End = Outcome::End;
using testing::HasSubstr;

constexpr const char* kFloatCase = "matrix: {batch: 2}\n";
constexpr const char* kHalfCase = "matrix: {batch: 2, dtype: bfloat16}\n";

Outcome agreed() { return {.end = End::finished, .compared = 10}; }

Outcome diverged(const std::string& tap) {
  Outcome outcome = agreed();
  outcome.divergence = {.tap = tap, .detail = "far off"};
  return outcome;
}

Outcome inconclusive(const std::vector<std::string>& taps, int64_t compared = 10) {
  return {.end = End::finished, .compared = compared, .inconclusive = taps};
}

// For a case of one combination.
Verdict verdict(const std::string& keys, const Outcome& own, const Outcome& twin = {}) {
  const Plan plan = make_plan({load_text(small_case(keys))});
  const Combination& combination = plan.combinations.at(0);
  std::vector<Outcome> outcomes(plan.runs.size());
  if (combination.run) outcomes[*combination.run] = own;
  if (combination.twin) outcomes[*combination.twin] = twin;
  return judge_all(plan, outcomes).at(0);
}

// "status", or "status kind tap" for a divergence.
std::string brief(const Verdict& verdict) {
  const std::string status(name_of(verdict.status));
  return verdict.first_divergence
             ? fmt::format("{} {} {}", status, verdict.kind, verdict.first_divergence->tap)
             : status;
}

TEST(Verdict, TheTwinTellsLogicFromPrecision) {
  EXPECT_EQ(brief(verdict(kFloatCase, diverged("a"))), "diverged logic a");
  EXPECT_EQ(brief(verdict(kHalfCase, agreed(), agreed())), "pass");
  EXPECT_EQ(brief(verdict(kHalfCase, agreed(), diverged("a"))), "diverged logic a");
  EXPECT_EQ(brief(verdict(kHalfCase, diverged("later"), diverged("a"))), "diverged logic a");
  EXPECT_EQ(brief(verdict(kHalfCase, diverged("a"), agreed())), "diverged precision a");
  EXPECT_TRUE(verdict(kHalfCase, agreed(), diverged("a")).from_twin);
  EXPECT_FALSE(verdict(kHalfCase, diverged("a"), diverged("a")).from_twin);
}

TEST(Verdict, WithoutATwinTheHalfVerdictStandsAndSaysSo) {
  const Outcome cannot = Outcome::ended(End::error, "no float32 kernel");
  EXPECT_EQ(brief(verdict(kHalfCase, diverged("a"), cannot)), "diverged unknown a");
  EXPECT_EQ(brief(verdict(kHalfCase, agreed(), cannot)), "pass");
  EXPECT_THAT(verdict(kHalfCase, agreed(), cannot).reason, HasSubstr("no float32 kernel"));
  const Verdict off = verdict(std::string(kHalfCase) + "check: {float32_twin: false}\n", diverged("a"));
  EXPECT_EQ(brief(off), "diverged unknown a");
  EXPECT_THAT(off.reason, HasSubstr("check.float32_twin"));
}

TEST(Verdict, ATapThatDiffersInHalfPrecisionIsExcusedOnlyIfTheTwinHasThatToo) {
  Outcome excused = agreed();
  excused.excused = {"attn"};
  EXPECT_EQ(brief(verdict(kHalfCase, excused, excused)), "pass");
  EXPECT_EQ(brief(verdict(kFloatCase, excused)), "pass");
  EXPECT_EQ(brief(verdict(kHalfCase, excused, agreed())), "diverged precision attn");
  EXPECT_EQ(brief(verdict(kHalfCase, excused, Outcome::ended(End::error, "half only"))),
            "diverged unknown attn");
}

TEST(Verdict, APatchThatAlwaysRoundsPassesWithANote) {
  const std::string patches = "patches: {own: {precision: bfloat16}, half: {autocast: bfloat16}}\n";
  for (const char* matrix : {"matrix: {patch: own}", "matrix: {patch: own, dtype: bfloat16}"}) {
    const Verdict passed = verdict(patches + matrix, agreed(), agreed());
    EXPECT_EQ(brief(passed), "pass");
    EXPECT_THAT(passed.reason, HasSubstr("not checked in float32"));
  }
  for (const char* matrix : {"matrix: {patch: half}", "matrix: {dtype: bfloat16}", kHalfCase})
    EXPECT_EQ(verdict(patches + matrix, agreed(), agreed()).reason, "");
}

TEST(Verdict, WeightsThatDifferComeFirstAndChangeNoStatus) {
  Outcome passed = agreed();
  Outcome failed = diverged("a");
  passed.weights = failed.weights = "w differs";
  failed = outcome_from_json(to_json(failed));
  EXPECT_EQ(brief(verdict(kFloatCase, passed)), "pass");
  EXPECT_EQ(verdict(kFloatCase, passed).reason, "w differs");
  EXPECT_EQ(brief(verdict(kFloatCase, failed)), "diverged logic a");
  EXPECT_EQ(verdict(kFloatCase, failed).reason, "w differs; a diverges: far off");
  EXPECT_EQ(verdict(kHalfCase, agreed(), failed).reason, "w differs; a diverges in float32: far off");
}

TEST(Verdict, AnUnfinishedTwinIsNoPass) {
  EXPECT_EQ(brief(verdict(kHalfCase, agreed(), {})), "not_run");
  EXPECT_EQ(brief(verdict(kHalfCase, agreed(), Outcome::ended(End::crashed, "signal 11"))), "crashed");
  EXPECT_EQ(brief(verdict(kHalfCase, agreed(), Outcome::ended(End::timeout, "hung"))), "timeout");
}

TEST(Verdict, ATwinThatComparedTooLittleIsNoPass) {
  EXPECT_EQ(brief(verdict(kHalfCase, agreed(), inconclusive({"output"}))), "error");
  const Outcome unpatched{.end = End::finished, .compared = 10, .untested = "the patch changed nothing"};
  EXPECT_EQ(brief(verdict(kHalfCase, agreed(), unpatched)), "pass");
  EXPECT_EQ(brief(verdict(kHalfCase, diverged("a"), unpatched)), "diverged precision a");
}

TEST(Verdict, ARepeatOfTheReferenceDivergesAsNondeterminism) {
  EXPECT_EQ(brief(verdict("", diverged("a"))), "diverged nondeterminism a");
  EXPECT_EQ(brief(verdict("check: {repeatable: false}\n", diverged("a"))), "diverged logic a");
}

TEST(Verdict, ComparingTooLittleIsAnError) {
  EXPECT_EQ(verdict(kFloatCase, inconclusive({"output[1]"})).reason,
            "'output[1]' was not compared: it is inconclusive");
  EXPECT_EQ(brief(verdict(kFloatCase, {.end = End::finished, .compared = 9, .missing = {"output"}})),
            "error");
  EXPECT_EQ(brief(verdict(kFloatCase, {.end = End::finished, .compared = 9, .unaligned = {"output"}})),
            "error");
  EXPECT_EQ(brief(verdict(kFloatCase, inconclusive({"a", "b"}, 2))), "pass");
  EXPECT_EQ(brief(verdict(kFloatCase, inconclusive({"a", "b"}, 1))), "error");
  EXPECT_EQ(brief(verdict(kFloatCase, inconclusive({}, 0))), "error");
  EXPECT_EQ(brief(verdict(kFloatCase, {.end = End::finished, .compared = 9, .untested = "no collective"})),
            "error");
  EXPECT_EQ(
      verdict("taps: [typo]\n", {.end = End::finished, .compared = 1, .unmatched_globs = {"typo"}}).reason,
      "the glob 'typo' matches no tap in any combination");
}

TEST(Verdict, AGlobNeedOnlyMatchInOneCombination) {
  const Plan plan = make_plan({load_text(small_case("taps: [a]\nmatrix: {batch: [1, 2]}\n"))});
  std::vector<Outcome> outcomes(plan.runs.size(), agreed());
  outcomes[plan.combinations[0].run.value_or(0)].unmatched_globs = {"a"};
  EXPECT_EQ(judge_all(plan, outcomes)[0].status, Status::pass);
}

TEST(Verdict, ATapCountsAsComparedOnlyInTheDtypeInWhichItWas) {
  const Verdict partly = verdict(kHalfCase, inconclusive({"a"}), agreed());
  EXPECT_EQ(brief(partly), "pass");
  EXPECT_EQ(partly.compared, 10);
  EXPECT_THAT(partly.inconclusive, testing::ElementsAre("a"));
  EXPECT_EQ(brief(verdict(kHalfCase, inconclusive({"output"}), agreed())), "error");
}

TEST(Verdict, AFloat32DivergenceThatIsRoundingIsOfKindPrecision) {
  Outcome rounding = diverged("a");
  rounding.divergence->is_rounding = true;
  EXPECT_EQ(brief(verdict(kFloatCase, rounding)), "diverged precision a");
  EXPECT_EQ(brief(verdict(kHalfCase, diverged("a"), rounding)), "diverged precision a");
}

TEST(Verdict, AnExpectedDivergenceFailsBeyondItsMaxError) {
  const auto with_error = [](std::optional<double> error) {
    Outcome outcome = diverged("output[1]");
    outcome.divergence->key = "logvar";
    outcome.divergence->largest_error = error;
    return outcome;
  };
  const std::string expect = "expect: [{match: {batch: 2}, tap: 'output[logvar]', max_error: 0.01}]\n";
  EXPECT_EQ(verdict(kFloatCase + expect, with_error(0.01)).status, Status::xfail);
  EXPECT_EQ(verdict(kFloatCase + expect, with_error(std::nullopt)).status, Status::diverged);
  const Verdict worse = verdict(kFloatCase + expect, with_error(0.5));
  EXPECT_EQ(worse.status, Status::diverged);
  EXPECT_THAT(worse.reason, testing::AllOf(HasSubstr("output[1] (logvar)"),
                                           HasSubstr("0.5 is over the max_error of 0.01")));
  EXPECT_EQ(verdict(kHalfCase + expect, with_error(0.5), with_error(0.001)).status, Status::diverged);
}

TEST(Verdict, AnExpectationCoversOnlyTheDivergenceThatItNames) {
  const std::string keys =
      std::string(kFloatCase) + "expect: [{match: {batch: 2}, tap: attn.*, reason: known}]\n";
  EXPECT_EQ(brief(verdict(keys, diverged("attn.out"))), "xfail logic attn.out");
  EXPECT_EQ(brief(verdict(keys, diverged("mlp"))), "diverged logic mlp");
  EXPECT_EQ(brief(verdict(keys, agreed())), "xpass");
  EXPECT_EQ(brief(verdict(keys, Outcome::ended(End::error, "raised"))), "error");
}

TEST(ExitCode, AnUnfinishedRunWinsOverADivergence) {
  EXPECT_EQ(exit_code({Status::pass, Status::xfail, Status::skipped}), 0);
  EXPECT_EQ(exit_code({Status::pass, Status::xpass}), 1);
  EXPECT_EQ(exit_code({Status::diverged, Status::not_run}), 3);
  EXPECT_EQ(exit_code({Status::skipped}), 3);
  EXPECT_EQ(exit_code({}), 0);
}

}  // namespace
}  // namespace lockstep
