#include "history/baseline.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>

#include "results/environment.h"
#include "store/activation_file.h"
#include "store/sketch.h"
#include "unit/arrays.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

RunRecord run_with(std::optional<Status> status) {
  RunRecord record;
  if (status) record.combinations.push_back({.id = "c/x", .case_name = "c", .verdict = {*status}});
  return record;
}

// Returns the names of the lists that contain the combination.
std::string lists_for(std::optional<Status> before, std::optional<Status> now) {
  const Json changes = to_json(classify_changes(run_with(before), run_with(now)));
  std::string lists;
  for (const auto& [key, list] : changes.items()) {
    if (list.is_array() && !list.empty()) lists += key;
  }
  return lists;
}

TEST(Baseline, ClassifiesEachPairOfStatuses) {
  using enum Status;
  for (const Status failing : {diverged, xpass, error, crashed, timeout}) {
    for (const Status not_failing : {pass, xfail, skipped, not_run})
      EXPECT_EQ(lists_for(not_failing, failing), "newly_failing");
    EXPECT_EQ(lists_for(std::nullopt, failing), "newly_failing");
    EXPECT_EQ(lists_for(diverged, failing), "still_failing");
    EXPECT_EQ(lists_for(failing, pass), "fixed");
    EXPECT_EQ(lists_for(failing, skipped), "untested");
    EXPECT_EQ(lists_for(failing, not_run), "untested");
    EXPECT_EQ(lists_for(failing, std::nullopt), "gone");
  }
  EXPECT_EQ(lists_for(diverged, xfail), "still_failing");
  EXPECT_EQ(lists_for(xpass, xfail), "fixed");
  EXPECT_EQ(lists_for(pass, skipped), "untested");
  EXPECT_EQ(lists_for(std::nullopt, pass), "new");
  for (const Status unchanged : {pass, xfail, skipped, not_run})
    EXPECT_EQ(lists_for(unchanged, unchanged), "");
}

TEST(Baseline, ListsEveryChangeOfStatus) {
  using enum Status;
  constexpr std::array kAll{pass, xfail, skipped, diverged, xpass, error, crashed, timeout, not_run};
  for (const Status before : kAll) {
    for (const Status now : kAll) {
      if (before == now) continue;
      // Failures that did not change must not push it out of the shortened list.
      RunRecord old_run{.combinations = {20, {.id = "c/old", .verdict = {diverged}}}};
      RunRecord new_run = old_run;
      old_run.combinations.push_back(run_with(before).combinations[0]);
      new_run.combinations.push_back(run_with(now).combinations[0]);
      EXPECT_THAT(
          to_text(changes_from_json(to_json(classify_changes(old_run, new_run))), {}),
          testing::HasSubstr("c/x  " + std::string(name_of(before)) + " -> " + std::string(name_of(now))));
    }
  }
}

RunRecord xfail_with(std::optional<double> first, std::optional<double> largest, bool is_old = false) {
  RunRecord record = run_with(Status::xfail);
  Verdict& verdict = record.combinations[0].verdict;
  verdict.first_divergence = Divergence{.relative_error = first, .largest_error = largest};
  if (!is_old) verdict.basis = Basis();
  return record;
}

std::string worse_text(const RunRecord& before, const RunRecord& now) {
  const Changes changes = changes_from_json(to_json(classify_changes(before, now)));
  return changes.worse.empty() ? "" : describe(changes.worse.front());
}

TEST(Baseline, ListsADivergenceThatGotFarWorse) {
  const RunRecord before = xfail_with(0.01, 0.1);
  EXPECT_EQ(worse_text(before, xfail_with(0.01, 0.4)), "the relative error rose from 0.1 to 0.4");
  EXPECT_EQ(worse_text(before, xfail_with(0.2, 0.2)), "");
  EXPECT_THAT(worse_text(before, xfail_with(0.01, std::nullopt)), testing::HasSubstr("NaN"));
  EXPECT_THAT(worse_text(before, xfail_with(0.01, HUGE_VAL)), testing::HasSubstr("NaN"));
  EXPECT_EQ(worse_text(xfail_with(0.01, std::nullopt), xfail_with(0.5, std::nullopt)), "");
  EXPECT_EQ(worse_text(xfail_with(0, 0), xfail_with(0, 0)), "");
  EXPECT_EQ(worse_text(before, run_with(Status::pass)), "");
}

TEST(Baseline, ComparesFirstDivergencesWithAnOlderRun) {
  const RunRecord before = xfail_with(0.01, std::nullopt, true);
  EXPECT_EQ(worse_text(before, xfail_with(0.01, 0.4)), "");
  EXPECT_EQ(worse_text(before, xfail_with(0.05, 0.4)), "the relative error rose from 0.01 to 0.05");
}

TEST(Baseline, ReadsChangesThatAnOlderVersionWrote) {
  const Json written = to_json(classify_changes(run_with(Status::pass), run_with(Status::error)));
  Json old = written;
  EXPECT_EQ(old.erase("other") + old.erase("worse"), 2);
  EXPECT_EQ(to_json(changes_from_json(old)), written);
}

TEST(Baseline, ListsWhatChangedInTheEnvironmentAndNothingElse) {
  const Json before = Json::parse(R"({"torch": "2.12", "launches": 1, "hosts": ["a"], "drivers": ["570.1"],
      "devices": ["cuda:0"], "gpus": [{"name": "H100", "uuid": "1"}], "numerics": {"old": {"tf32": false}},
      "python": [{"version": "3.12", "packages": {"diffusers": "0.40"}}]})");
  const Json now = Json::parse(R"({"torch": "2.13", "launches": 3, "hosts": ["b", "a"], "drivers": ["580.2"],
      "devices": ["cuda:3"], "gpus": [{"name": "H100", "uuid": "2"}], "numerics": {"new": {"tf32": true}},
      "python": [{"version": "3.12", "packages": {"diffusers": "0.41"}}], "commits": {"models": "abc"}})");
  using testing::FieldsAre;
  EXPECT_THAT(environment_changes(before, now),
              testing::ElementsAre(FieldsAre("torch", "2.12", "2.13"), FieldsAre("hosts", "a", "a, b"),
                                   FieldsAre("drivers", "570.1", "580.2"),
                                   FieldsAre("python.diffusers", "0.40", "0.41")));
}

// One passing tap under a limit of 3.
SavedRun run_with_noise(const ScratchFolder& folder, double ratio, int64_t elements) {
  SavedRun saved{folder.path(), run_with(Status::pass)};
  saved.record.environment["tolerances"]["c"]["none"]["float32"] = {
      {"rule", "calibrated"}, {"factor", 3}, {"allows_for_chance", true}};
  saved.record.combinations[0].noise_ratio = ratio;
  saved.record.combinations[0].activations = "x.h5";
  ActivationWriter(folder.path() / "x.h5", "c/x", "variant")
      .commit({"ff"}, {{.tap = "ff", .figures = {.elements = elements, .noise_ratio = ratio}}});
  return saved;
}

std::string rising_noise_text(double before, double now, int64_t elements = 4096) {
  const ScratchFolder first;
  const ScratchFolder second;
  const Changes changes =
      changes_since(run_with_noise(first, before, elements), run_with_noise(second, now, elements));
  EXPECT_EQ(to_json(changes_from_json(to_json(changes))), to_json(changes));
  return changes.rising_noise.empty() ? "" : describe(changes.rising_noise.front());
}

TEST(Baseline, ReportsANoiseRatioThatIsHighAndRising) {
  EXPECT_EQ(rising_noise_text(1.2, 1.8), "the noise ratio of ff rose from 1.2 to 1.8, and its limit is 3");
  EXPECT_NE(rising_noise_text(2.5, 2.51), "");
  EXPECT_EQ(rising_noise_text(0.5, 1.4), "");
  EXPECT_EQ(rising_noise_text(1.8, 1.85), "");
  EXPECT_EQ(rising_noise_text(2.9, 2.9), "");
  // A tap of one element has a limit of 24.
  EXPECT_EQ(rising_noise_text(1.2, 5, 1), "");
}

TEST(Sketch, EstimatesAChangeWithinAFactorOfTwoAtAnyPosition) {
  std::mt19937 random(1);
  std::vector<double> values(4096);
  for (double& each : values) each = (static_cast<double>(random() % 2001) / 1000) - 1;
  const Sketch before = sketch_of(array_of(values, DType::float64));
  // Everywhere, in one channel, and in one element.
  for (const size_t stride : {1, 64, 4096}) {
    std::vector<double> changed = values;
    for (size_t i = 0; i < changed.size(); i += stride) changed[i] += 1e-7;
    const double exact = 1e-7 * std::sqrt(4096.0 / static_cast<double>(stride)) / before.norm;
    const double estimate =
        estimated_change(before, sketch_of(array_of(changed, DType::float64))).value_or(0);
    EXPECT_THAT(estimate / exact, testing::AllOf(testing::Gt(0.5), testing::Lt(2))) << stride;
  }
}

// Stored runs contain these sums. The first output of SplitMix64 from 0 is 0xE220A8397B1DCDAF: its bits
// 16 to 19 rotate the block by 13, and its lowest five are 01111.
TEST(Sketch, NeverChanges) {
  EXPECT_THAT(sketch_of(array_of({1, 2, 3, 4, 5})).sums,
              testing::ElementsAre(-4, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -1, -2, -3));
}

}  // namespace
}  // namespace lockstep
