#include "report/run_summary.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "unit/case_text.h"

namespace lockstep {
namespace {

CombinationRecord combination(const Cell& cell, Verdict verdict) {
  const std::string id = combination_id("c", cell);
  return {.id = id, .case_name = "c", .cell = cell, .verdict = std::move(verdict), .rerun = "again " + id};
}

RunRecord example() {
  const Verdict pass{.status = Status::pass, .measured = true, .compared = 5, .basis = Basis{.by_oracle = 5}};
  Verdict diverged{Status::diverged, "attn diverges: far", true, 5};
  diverged.first_divergence = {"attn[1]", 1, {0, 1}, 80.0, 0.25, "far", "logvar"};
  diverged.kind = "logic";
  diverged.from_twin = true;
  Verdict partly = pass;
  partly.unaligned = {"a", "b", "c", "d"};

  RunRecord record{.seconds = 2};
  record.combinations = {combination({}, pass),
                         combination({.layout = {.tp = 2}}, diverged),
                         combination({.batch = 2}, {Status::crashed, "rank 0 died"}),
                         combination({.seed = 1}, partly),
                         combination({.seed = 1, .layout = {.tp = 2}}, diverged),
                         combination({.seed = 1, .batch = 2}, pass)};
  return record;
}

TEST(RunSummary, MergesSeedsAndGroupsSimilarResults) {
  EXPECT_EQ(run_summary(example(), "my run", "lockstep", {}), R"(
c  seeds 0, 1
  batch  1 rank       tp=2
  1      pass         diverged
  2      crashed 1/2  -
  passed (2): 100% of 5 taps compared; noise from the oracle

pass c/seed=1,dtype=float32,batch=1
  basis   55% of 9 taps compared; noise from the oracle
  taps    unaligned: a, b, c and 1 more

diverged c/seed=0,dtype=float32,batch=1,tp=2 and 1 more like it
  first   attn[1] (logvar), sample 1, ranks 0, 1
  off by  far; relative error 0.25
  kind    logic, found in the float32 twin
  rerun   again c/seed=0,dtype=float32,batch=1,tp=2
  trace   lockstep trace 'my run' c/seed=0,dtype=float32,batch=1,tp=2 --twin

crashed c/seed=0,dtype=float32,batch=2
  why     rank 0 died
  rerun   again c/seed=0,dtype=float32,batch=2

3 pass, 2 diverged, 1 crashed in 2.0 s; results in my run
)");
}

// A summary of passes that differ only in their seeds and bases.
std::string summary_of_passes(const std::vector<std::optional<Basis>>& bases,
                              std::vector<std::string> missing = {}) {
  Verdict pass{.status = Status::pass, .measured = true, .compared = 999, .missing = std::move(missing)};
  RunRecord record;
  for (const std::optional<Basis>& basis : bases) {
    pass.basis = basis;
    record.combinations.push_back(combination({.seed = std::ssize(record.combinations)}, pass));
  }
  return run_summary(record, "run", "lockstep", {});
}

TEST(RunSummary, GroupsPlainPassesByTheirMeasureOfNoise) {
  EXPECT_THAT(summary_of_passes({Basis(), Basis{990, 9}, Basis{998, 1}, Basis{0, 999}, std::nullopt}),
              testing::HasSubstr(R"(
  passed (2): 100% of 999 taps compared; noise from the oracle and jitter (990-998 and 1-9 taps)
  passed (1, such as c/seed=0,dtype=float32,batch=1): 100% of 999 taps compared; no measure of noise (equality or allclose)
  passed (1, such as c/seed=3,dtype=float32,batch=1): 100% of 999 taps compared; noise from jitter
  passed (1, such as c/seed=4,dtype=float32,batch=1): 100% of 999 taps compared; measure of noise not recorded

5 pass in )"));
}

TEST(RunSummary, ListsPassesThatFlippedTiesOrLeftSomethingOut) {
  EXPECT_THAT(summary_of_passes({Basis{999}, Basis{999, 0, 1}, Basis{999, 0, 4},
                                 Basis{.by_oracle = 999, .left_out = {"output[\x1b] (a str)"}}}),
              testing::HasSubstr(R"(
  passed (1): 100% of 999 taps compared; noise from the oracle

pass c/seed=1,dtype=float32,batch=1 and 1 more like it
  basis   100% of 999 taps compared; noise from the oracle; 1-4 near ties flipped

pass c/seed=3,dtype=float32,batch=1
  basis   100% of 999 taps compared; noise from the oracle
  taps    left out: output[\x1b] (a str)
)"));
}

TEST(RunSummary, NeverRoundsTheShareUp) {
  EXPECT_THAT(summary_of_passes({Basis{999}}, {"norm"}), testing::HasSubstr(" 99% of 1000 taps compared"));
}

TEST(RunRecord, ReadsBackWhatItWrote) {
  RunRecord record = example();
  record.stopped = "the time was up";
  CombinationRecord& full = record.combinations[1];
  full.cell = {"big", -3, DType::bfloat16, 2, true, "fused_qkv", {.ring = 2, .tp = 2, .tp_sequence = true}};
  full.seconds = 0.5;
  full.noise_ratio = 80;
  full.activations = "a.h5";
  full.reference = "r.h5";
  full.oracle = "o.h5";
  full.twin = {"twin", "t.h5"};

  const ScratchFolder folder;
  write_run_record(folder.path(), record);
  const RunRecord read = read_run_record(folder.path());
  EXPECT_EQ(to_json(read), to_json(record));
  EXPECT_EQ(read.combinations[1].cell, full.cell);
}

TEST(RunRecord, RejectsAMissingDamagedOrNewerFile) {
  const ScratchFolder folder;
  const auto first_error = [&] { return errors_of([&] { read_run_record(folder.path()); }).at(0); };
  EXPECT_EQ(first_error(), "0:0: cannot read it: No such file or directory");
  folder.write("run.json", R"({"schema": 1, "environ)");
  EXPECT_EQ(first_error(), "0:0: it is damaged, or was not written by lockstep");
  folder.write("run.json", R"({"schema": 1})");
  EXPECT_THAT(first_error(), testing::StartsWith("0:0: it is damaged: "));
  folder.write("run.json", R"({"schema": 2})");
  EXPECT_EQ(first_error(), "0:0: it has schema 2, and this lockstep reads up to schema 1");
}

}  // namespace
}  // namespace lockstep
