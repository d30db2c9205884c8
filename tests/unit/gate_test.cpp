#include "perf/gate.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "os/file_io.h"
#include "perf/choose_modules.h"
#include "perf/gate_settings.h"
#include "perf/statistics.h"
#include "unit/arrays.h"
#include "unit/case_text.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Quantile, InterpolatesAsNumpyDoes) {
  EXPECT_DOUBLE_EQ(quantile({4, 1, 3, 2}, 0.5), 2.5);
  EXPECT_DOUBLE_EQ(quantile({4, 1, 3, 2}, 0.9), 3.7);
  EXPECT_DOUBLE_EQ(quantile({4, 1, 3, 2}, 1), 4);
  EXPECT_DOUBLE_EQ(quantile({7}, 0.9), 7);
}

TEST(Speedup, TheIntervalHasAbout95PercentCoverage) {
  constexpr int kTrials = 100;
  constexpr double kFactor = 1.1;
  std::mt19937_64 random(1);
  // Skewed, as times are.
  const auto noise = [&] { return 1 - (0.1 * std::log(static_cast<double>((random() % 9999) + 1) / 1e4)); };
  int missed = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<double> baseline(12);
    std::vector<double> candidate(baseline.size());
    for (size_t i = 0; i < baseline.size(); ++i) {
      const double drift = noise();
      baseline[i] = kFactor * drift * noise();
      candidate[i] = drift * noise();
    }
    const auto [low, high] = speedup_of(baseline, candidate).interval.value_or(Speedup::Interval());
    missed += static_cast<int>(kFactor < low || high < kFactor);
    EXPECT_LT(high / low, 1.8);
  }
  EXPECT_LE(missed, 8);
}

TEST(Speedup, FiveRoundsGiveNoInterval) {
  EXPECT_FALSE(speedup_of({2, 2, 2, 2, 2}, {1, 1, 1, 1, 1}).interval);
}

TEST(DefaultModules, AreTheFirstMiddleAndLastOfTheOutermostLists) {
  EXPECT_THAT(default_modules({"output", "refiner.blocks.0", "double.0", "double.0.mlp.0", "double.1",
                               "single.0", "single.1", "single.2", "norm"}),
              ElementsAre("double.0", "single.0", "single.2"));
  EXPECT_THAT(default_modules({"output", "model", "model.layers.0"}), ElementsAre("model.layers.0"));
  EXPECT_THAT(default_modules({"output", "attn"}), ElementsAre("output"));
}

// Returns fixed outputs, and logs the order of the timed calls.
class ScriptedTarget final : public BenchmarkTarget {
 public:
  ScriptedTarget(Side side, std::string& order) : side_(side), order_(order) {}

  std::vector<std::string> list_modules() override { return {"output"}; }
  std::vector<ModuleCall> capture(const std::vector<std::string>& /*modules*/) override {
    return {{"output", {}, replay()}};
  }
  std::string select_call(const std::vector<ModuleCall>& /*calls*/, size_t /*index*/) override { return ""; }
  void select_model() override {}
  Outputs replay() override { return named_outputs("output", {array_of({1, 2})}); }
  double seconds() override {
    order_ += name_of(side_).front();
    return static_cast<double>(order_.size());
  }
  std::optional<GpuPeaks> gpu_peaks() override { return std::nullopt; }
  void record(const Recording& recording) override {
    order_ += "-";
    replace_file(recording.file, R"({"traceEvents": []})");
  }
  double matmul_seconds(int64_t, DType) override { return 1; }
  Outputs run_for_nsight(const std::string& /*range*/) override { return replay(); }

 private:
  Side side_;
  std::string& order_;
};

class GateTest : public testing::Test {
 protected:
  // A module whose patch changed its operators and not its result.
  static GatedModule timed(std::vector<double> baseline, std::vector<double> candidate) {
    const Outputs outputs = named_outputs("m", {array_of({1, 2, 3, 4})});
    return {.name = "m",
            .captured = outputs,
            .baseline = {.first = outputs, .seconds = std::move(baseline), .peak_bytes = 100},
            .candidate = {
                .first = outputs, .seconds = std::move(candidate), .peak_bytes = 110, .signature = {"x"}}};
  }

  Json judged(const GatedModule& module, bool on_gpu = false) const {
    return gate_json(test_case, request, {{module}, on_gpu}).at("modules").at(0);
  }

  Case test_case = load_text(small_case("matrix: {patch: fused_qkv}\ncheck: {rule: allclose}\n"));
  BenchmarkRequest request{.kind = BenchmarkKind::gate, .cell = {.patch = "fused_qkv"}};
};

TEST_F(GateTest, RoundsAlternateAndComeBeforeTheProfiler) {
  const ScratchFolder scratch;
  std::string order;
  const BenchmarkContext bench{
      [&](Side side, auto&&... /*how*/) { return std::make_unique<ScriptedTarget>(side, order); },
      [](const std::string& /*step*/) {}, false, scratch.path()};
  request.warmup = 1;
  request.rounds = 3;
  const GatedModule module = measure_gate(test_case, request, {}, bench).modules.at(0);
  EXPECT_EQ(order, "cbbccbbc--");
  EXPECT_THAT(module.baseline.seconds, ElementsAre(3, 6, 7));
  EXPECT_THAT(module.candidate.seconds, ElementsAre(4, 5, 8));
}

TEST_F(GateTest, MinSpeedupAppliesToTheIntervalNotTheMedian) {
  const std::vector<double> steady(8, 12);
  request.limits.min_speedup = 1.1;
  const Json lucky = judged(timed(steady, {8, 14, 9, 13, 8, 15, 9, 11}));
  EXPECT_DOUBLE_EQ(lucky["speedup"].get<double>(), 1.2);
  EXPECT_EQ(lucky["speed"], "no measurable difference");
  EXPECT_EQ(lucky["status"], "fail");

  const Json sure = judged(timed(steady, {10, 10.1, 9.9, 10, 10.2, 9.8, 10, 10}));
  EXPECT_EQ(sure["speed"], "faster");
  EXPECT_EQ(sure["status"], "pass");
  EXPECT_EQ(judged(timed(steady, std::vector<double>(8, 13)))["speed"], "slower");
}

TEST_F(GateTest, MaxMemoryCanBeAPercentageOfTheBaseline) {
  request.limits.max_memory_percent = 110;
  EXPECT_EQ(judged(timed({1}, {1}))["status"], "pass");
  request.limits.max_memory_percent = 109;
  EXPECT_EQ(judged(timed({1}, {1}))["status"], "fail");
}

TEST_F(GateTest, UnavailableGpuMetricsAreNullWithAReason) {
  const Json side = judged(timed({1}, {1}), true)["candidate"];
  EXPECT_TRUE(side["kernel_launches"].is_null());
  EXPECT_THAT(side["unavailable"]["kernel_launches"].get<std::string>(), HasSubstr("CUPTI"));
  EXPECT_TRUE(side["peak_reserved_bytes"].is_null());
}

TEST_F(GateTest, ParityReportsDifferenceMetrics) {
  GatedModule module = timed({1}, {1});
  module.candidate.first = named_outputs("m", {array_of({1, 2.5, 3, 2})});
  const Json parity = judged(module)["parity"]["candidate_vs_baseline"];
  EXPECT_EQ(parity["differing_elements"], 2);
  EXPECT_EQ(parity["max_abs_difference"], 2);
  EXPECT_EQ(parity["mean_abs_difference"], 0.625);
  EXPECT_EQ(parity["verdict"], "diverged");
}

TEST_F(GateTest, AnotherShapeOrANewNanDiverges) {
  GatedModule module = timed({1}, {1});
  for (const Outputs& outputs : {named_outputs("m", {array_of({1, 2, 3})}), Outputs(),
                                 named_outputs("m", {array_of({1, 2, 3, NAN})})}) {
    module.candidate.first = outputs;
    const Json parity = judged(module)["parity"];
    EXPECT_EQ(parity["verdict"], "diverged");
    EXPECT_TRUE(parity["candidate_vs_baseline"]["max_abs_difference"].is_null());
  }
}

TEST_F(GateTest, MatchingNansAreInconclusive) {
  GatedModule module = timed({1}, {1});
  module.captured = module.baseline.first = module.candidate.first =
      named_outputs("m", {array_of({1, 2, NAN})});
  EXPECT_EQ(judged(module)["status"], "error");
}

TEST_F(GateTest, ACandidatesAutocastDoesNotLoosenTheCaptureCheck) {
  test_case = load_text(small_case("patches: {half: {autocast: bfloat16}}\nmatrix: {patch: half}\n"));
  request.cell.patch = "half";
  GatedModule module = timed({1}, {1});
  module.oracle = module.captured;
  module.candidate.first = named_outputs("m", {array_of({1.002, 2, 3, 4})});
  EXPECT_EQ(judged(module)["status"], "pass");
  module.captured = module.candidate.first;
  EXPECT_EQ(judged(module)["parity"]["baseline_vs_capture"]["verdict"], "diverged");
}

TEST_F(GateTest, ATwinDecidesOnlyWhatHalfPrecisionCannot) {
  test_case = load_text(small_case("patches: {half: {autocast: bfloat16}}\nmatrix: {patch: half}\n"));
  request.cell.patch = "half";
  GatedModule module = timed({1}, {1});
  module.oracle = named_outputs("m", {array_of({2, 4, 6, 8})});
  module.candidate.first = named_outputs("m", {array_of({9, 2, 3, 4})});
  module.twin = Parity();
  EXPECT_EQ(judged(module)["status"], "error");
  request.cell.dtype = DType::bfloat16;
  EXPECT_EQ(judged(module)["status"], "pass");
}

TEST_F(GateTest, AnInconclusiveTwinDoesNotPass) {
  GatedModule module = timed({1}, {1});
  module.twin = Parity{.verdict = TapState::inconclusive, .detail = "why"};
  EXPECT_EQ(judged(module)["reasons"], Json::array({"the float32 twin is inconclusive (why)"}));
}

TEST_F(GateTest, DifferentInputWritesNeedAnEnclosingModule) {
  GatedModule inner = timed({1}, {1});
  inner.name = "blocks.10.attn";
  inner.candidate.overwritten = {0};
  const auto beside = [&](const std::string& name) {
    GatedModule other = timed({1}, {1});
    other.name = name;
    return gate_json(test_case, request, {{other, inner}});
  };
  EXPECT_EQ(beside("blocks.1")["status"], "error");
  EXPECT_EQ(beside("blocks.10")["status"], "pass");
  EXPECT_EQ(beside("output")["status"], "pass");
  EXPECT_EQ(beside("output")["notes"].size(), 1);
  inner.baseline.overwritten = {0};
  EXPECT_EQ(beside("blocks.1")["status"], "pass");
}

TEST(PatchOptions, BelongToOneCallOfAFunction) {
  const std::string patches =
      "patches:\n"
      "  a: {python: 'm:f', options: {x: 1, y: 2}}\n"
      "  b: {use: a, options: {y: [3]}}\n"
      "  c: {use: [a, b, a], python: 'm:g', options: {z: a}}\n";
  const Patch patch = load_text(small_case(patches + "matrix: {patch: c}\n")).patches.at("c");
  EXPECT_THAT(patch.python, ElementsAre("m:f", "m:f", "m:g"));
  EXPECT_EQ(Json(patch.options).dump(), R"([{"x":1,"y":2},{"x":1,"y":[3]},{"z":"a"}])");
  const std::string bad = small_case(patches + "  d: {use: c, options: {x: 0}}\n  e: {options: {x: 0}}\n");
  EXPECT_THAT(errors_of([&] { load_text(bad); }),
              ElementsAre(HasSubstr("this patch uses several"), HasSubstr("this patch has none")));
}

TEST(GateSettings, AreEveryCombinationOfValuesInOneCell) {
  const ScratchFolder folder;
  const std::string file =
      folder.write("c.yaml",
                   "model: {python: 'm:M'}\ninputs: {x: {shape: [batch]}}\n"
                   "patches: {a: {python: 'm:f', options: {k: 0}}, b: {python: 'm:g'}}\n"
                   "matrix: {patch: [a, b], seed: [0, 1], exclude: [{patch: a, seed: 0}]}\n");
  std::vector<std::string> found;
  for (const GateSetting& each : choose_settings({.file = file}, {"a,b"}, {"x=[0,1],fast", "y=0.5"})) {
    EXPECT_EQ(each.chosen.cell.seed, 1);
    found.push_back(each.label + " " + each.patch().options.back().dump());
  }
  EXPECT_THAT(
      found, ElementsAre(R"(a x=[0,1] y=0.5 {"k":0,"x":[0,1],"y":0.5})",
                         R"(a x=fast y=0.5 {"k":0,"x":"fast","y":0.5})",
                         R"(b x=[0,1] y=0.5 {"x":[0,1],"y":0.5})", R"(b x=fast y=0.5 {"x":"fast","y":0.5})"));
}

TEST_F(GateTest, PaddingIsNotCompared) {
  GatedModule module = timed({1}, {1});
  const Placement placement{.sample_axis = 0, .padded = {{1, {{.extent = 3, .lengths = {2, 3}}}}}};
  const auto outputs = [&](const std::vector<double>& values) {
    return Outputs{{"m", {0, 2}, placement, array_of(values, DType::float32, {2, 3})}};
  };
  module.captured = module.baseline.first = outputs({1, 2, 3, 4, 5, 6});
  module.candidate.first = outputs({1, 2, NAN, 4, 5, 6});
  EXPECT_EQ(judged(module)["status"], "pass");
  module.candidate.first = outputs({1, 2, 3, 4, 5, 0});
  EXPECT_EQ(judged(module)["status"], "fail");
}

}  // namespace
}  // namespace lockstep
