#include "report/trace.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "core/error.h"
#include "results/find_combination.h"
#include "store/activation_file.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::StrEq;
using testing::ThrowsMessage;

auto throws_input_error(const std::string& message) {
  return ThrowsMessage<InputError>(StrEq("lockstep: error: " + message));
}

TapRow measured(const std::string& tap, int64_t sample, TapState state, double noise_ratio) {
  const Summary summary{.mean_abs = 0.5, .sum = -2, .min = -1, .max = 1};
  return {tap,
          sample,
          state,
          Shape{1, 2, 3},
          Shape{1, 2, 3},
          {.reference = summary,
           .variant = summary,
           .elements = 6,
           .max_difference = 0.25,
           .mean_difference = 0.125,
           .median_difference = 0,
           .mismatched = 2,
           .worst_index = 5,
           .noise_ratio = noise_ratio}};
}

class TraceTest : public testing::Test {
 protected:
  Trace trace_of(const std::vector<TapRow>& rows, const TraceSelection& selection = {}) const {
    ActivationWriter(folder.path() / "own.h5", "id", "variant").commit({}, rows);
    return load_trace(folder.path(), combination, selection);
  }

  ScratchFolder folder;
  CombinationRecord combination{
      .id = "m/seed=0", .verdict = {.status = Status::pass}, .activations = "own.h5"};
};

TEST_F(TraceTest, ShowsAFailingSampleBeforeANoisierOne) {
  const Trace trace = trace_of({measured("z", 0, TapState::pass, 1),
                                measured("z", 1, TapState::pass, 2),
                                measured("a", 0, TapState::diverged, 0),
                                measured("a", 1, TapState::inconclusive, 9),
                                measured("m", 0, TapState::pass, 2),
                                {"m", 1, TapState::missing}});
  std::vector<std::string> shown;
  shown.reserve(trace.rows.size());
  for (const TapRow& row : trace.rows) shown.push_back(row.tap + std::to_string(row.sample));
  EXPECT_THAT(shown, ElementsAre("z1", "a0", "m1"));
}

TEST_F(TraceTest, PrintsEveryKindOfRow) {
  TapRow bad = measured("bad", 1, TapState::diverged, INFINITY);
  bad.figures.variant.not_finite = 1;
  bad.note = "too far";
  const TapRow gone{
      "gone", 0, TapState::missing, Shape{4}, std::nullopt, {}, "only the reference has this tap"};
  combination.verdict = {.status = Status::diverged,
                         .reason = "bad diverges",
                         .first_divergence = Divergence{"bad", 1, {0, 1}},
                         .kind = "logic"};
  EXPECT_EQ(to_text(trace_of({measured("good", 0, TapState::pass, 1.5), bad, gone})), R"(m/seed=0
diverged: bad diverges
first divergence: bad, sample 1, ranks 0, 1, kind logic
Each tap shows its worst sample.

          max     mean  median              worst      noise
tap      diff     diff    diff  mismatched  index      ratio  state
good  2.5e-01  1.2e-01       0         2/6  [0, 1, 2]    1.5  pass
    sample 0  both       [1, 2, 3]  mean abs 0.5  sum -2  min -1  max 1
bad   2.5e-01  1.2e-01       0         2/6  [0, 1, 2]    inf  diverged
    sample 1  reference  [1, 2, 3]  mean abs 0.5  sum -2  min -1  max 1
    sample 1  variant    [1, 2, 3]  mean abs 0.5  sum -2  min -1  max 1  1 not finite
    ^^^ first divergence: too far
gone        -        -       -           -  -              -  missing
    sample 0  reference  [4]        mean abs -    sum -   min -   max -
    sample 0  variant    absent
    only the reference has this tap
)");
}

TEST_F(TraceTest, KeepsJsonValidWithInfiniteAndAbsentFigures) {
  const Json taps = Json::parse(to_json(trace_of({measured("a", 0, TapState::diverged, INFINITY),
                                                  {"b", 0, TapState::missing, Shape{4}}}))
                                    .dump())["taps"];
  EXPECT_EQ(taps[0]["noise_ratio"], nullptr);
  EXPECT_EQ(taps[0]["infinite"], Json::array({"noise_ratio"}));
  EXPECT_EQ(taps[0]["worst_index"], Json::array({0, 1, 2}));
  for (const char* key :
       {"variant", "elements", "mismatched", "worst_index", "max_difference", "noise_ratio"}) {
    EXPECT_EQ(taps[1].at(key), nullptr) << key;
  }
  EXPECT_EQ(taps[1]["infinite"], Json::array());
}

TEST_F(TraceTest, MarksAMedianThatWasSampled) {
  TapRow row = measured("a", 0, TapState::pass, 1);
  row.figures.elements = kExactMedianElements;
  EXPECT_THAT(to_text(trace_of({row})), Not(HasSubstr("~")));
  ++row.figures.elements;
  EXPECT_THAT(to_text(trace_of({row})), HasSubstr(" ~0 "));
  EXPECT_EQ(to_json(trace_of({row}))["taps"][0]["median_is_approximate"], true);
}

TEST_F(TraceTest, DoesNotCallALaterTapTheFirstWhenTheFirstIsNotSelected) {
  const std::vector rows{measured("a", 0, TapState::diverged, 50), measured("b", 0, TapState::diverged, 50)};
  EXPECT_THAT(to_text(trace_of(rows, {.taps = {"b"}})), Not(HasSubstr("^^^")));
}

TEST_F(TraceTest, PointsToTheTwinThatFoundTheDivergence) {
  ActivationWriter(folder.path() / "twin.h5", "id", "variant")
      .commit({}, {measured("a", 0, TapState::diverged, 99)});
  combination.cell.dtype = DType::bfloat16;
  combination.twin = {"m/float32", "twin.h5"};
  combination.verdict = {.status = Status::diverged, .first_divergence = Divergence{"a"}, .from_twin = true};
  const std::vector rows{measured("a", 0, TapState::pass, 2), measured("b", 0, TapState::diverged, 4)};

  EXPECT_THAT(
      to_text(trace_of(rows)),
      testing::AllOf(HasSubstr("add --twin"), HasSubstr("^^^ first divergence in the float32 twin\nb "),
                     EndsWith("^^^ first divergence in bfloat16\n")));
  EXPECT_THAT(
      to_text(trace_of(rows, {.twin = true})),
      testing::AllOf(Not(HasSubstr("add --twin")), HasSubstr(" 99 "), EndsWith("^^^ first divergence\n")));
}

TEST_F(TraceTest, SaysWhyThereAreNoFigures) {
  combination.activations.reset();
  combination.verdict = {.status = Status::crashed, .reason = "rank 1 died"};
  EXPECT_EQ(to_text(trace_of({})),
            "m/seed=0\ncrashed: rank 1 died\nThere are no figures: it did not finish.\n");
  combination.verdict.status = Status::skipped;
  EXPECT_THAT(to_text(trace_of({})), EndsWith("it was skipped.\n"));
}

TEST_F(TraceTest, RejectsASelectionThatMatchesNothing) {
  const std::vector rows{measured("attn", 0, TapState::pass, 1), measured("attn", 1, TapState::pass, 1)};
  EXPECT_THAT([&] { trace_of(rows, {.taps = {"attn", "atn*"}}); },
              throws_input_error("--taps 'atn*' matches no tap; the nearest is 'attn'"));
  EXPECT_THAT([&] { trace_of(rows, {.sample = 2}); },
              throws_input_error("there is no sample 2; the samples are 0 to 1"));
  EXPECT_THAT([&] { trace_of(rows, {.twin = true}); },
              throws_input_error("m/seed=0 has no float32 twin; leave --twin out"));
}

TEST(FindCombination, MatchesAnIdThenAGlobThenASubstring) {
  const RunRecord run{
      .combinations = {{.id = "m/batch=2,ring=2"}, {.id = "m/batch=2"}, {.id = "m/batch=2,ulysses=2"}}};
  EXPECT_EQ(find_combination(run, "m/batch=2").id, "m/batch=2");
  EXPECT_EQ(find_combination(run, "*batch=2").id, "m/batch=2");
  EXPECT_EQ(find_combination(run, "ring").id, "m/batch=2,ring=2");
  EXPECT_EQ(find_combination(run, "batch*uly").id, "m/batch=2,ulysses=2");
  EXPECT_THAT(
      [&] { find_combination(run, "=2,"); },
      throws_input_error(
          "'=2,' matches 2 combinations; name one of them:\n  m/batch=2,ring=2\n  m/batch=2,ulysses=2"));
  EXPECT_THAT(
      [&] { find_combination(run, "ulyses=2,batch=2"); },
      ThrowsMessage<InputError>(StartsWith("lockstep: error: no combination matches 'ulyses=2,batch=2'; "
                                           "the nearest are:\n  m/batch=2,ulysses=2\n")));
}

}  // namespace
}  // namespace lockstep
