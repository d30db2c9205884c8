#include "launch/schedule.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "unit/case_text.h"

namespace lockstep {
namespace {

Plan planned(const std::string& matrix) { return make_plan({load_text(small_case("matrix: " + matrix))}); }

std::vector<size_t> all_runs(const Plan& plan) {
  std::vector<size_t> runs(plan.runs.size());
  std::iota(runs.begin(), runs.end(), 0);
  return runs;
}

// How long the launch takes if each run takes one step and each rank keeps to the order given.
int steps_of(const Plan& plan, const std::vector<Assignment>& assignments, int ranks) {
  std::vector<int> free_at(ranks);
  std::map<std::optional<size_t>, int> ends_at;
  for (const auto& [index, first] : assignments) {
    const Run& run = plan.runs[index];
    const auto block = std::span(free_at).subspan(first, run.cell.layout.ranks());
    ends_at[index] = 1 + std::max({std::ranges::max(block), ends_at[run.reference], ends_at[run.oracle]});
    std::ranges::fill(block, ends_at[index]);
  }
  return std::ranges::max(free_at);
}

TEST(Schedule, PlacesAnySubsetOnceOnAlignedBlocksAndAfterItsReferences) {
  const Plan plan = planned(
      "{seed: [0, 1, 2], dtype: [float32, bfloat16], layout: [{}, {tp: 2}, {sp: 3}, {tp: 2, ring: 2}]}");
  for (int ranks = 1; ranks <= 9; ++ranks) {
    std::mt19937 random(ranks);
    std::vector<size_t> runs = all_runs(plan);
    std::erase_if(
        runs, [&](size_t run) { return plan.runs[run].cell.layout.ranks() > ranks || random() % 4 == 0; });

    std::set<std::optional<size_t>> unplaced(runs.begin(), runs.end());
    for (const auto& [index, first] : schedule(plan, runs, ranks)) {
      const lockstep::Run& run = plan.runs[index];
      EXPECT_EQ(unplaced.erase(index), 1) << run.id;
      EXPECT_FALSE(unplaced.contains(run.reference) || unplaced.contains(run.oracle)) << run.id;
      EXPECT_EQ(first % run.cell.layout.ranks(), 0) << run.id;
      EXPECT_LE(first + run.cell.layout.ranks(), ranks) << run.id;
    }
    EXPECT_THAT(unplaced, testing::IsEmpty());
  }
}

TEST(Schedule, NeverHasTheRunsOfOneReferenceInTwoLaunches) {
  const Plan plan = planned("{seed: [0, 1, 2], dtype: [float32, bfloat16], layout: [{}, {tp: 2}]}");
  std::vector<size_t> taken;
  std::vector<size_t> sizes;
  for (auto open = all_runs(plan); !open.empty(); open = independent_runs(plan, all_runs(plan), taken)) {
    const std::vector<size_t> share = lane_share(plan, open, 3);
    for (const size_t index : share) {
      for (const auto& reference : {plan.runs[index].reference, plan.runs[index].oracle})
        EXPECT_THAT(share, testing::Contains(reference.value_or(index)));
    }
    taken.insert(taken.end(), share.begin(), share.end());
    sizes.push_back(share.size());
  }
  EXPECT_THAT(taken, testing::UnorderedElementsAreArray(all_runs(plan)));
  // Six references, each with its oracle and two variants.
  EXPECT_THAT(sizes, testing::ElementsAre(8, 8, 4, 4));
  EXPECT_EQ(independent_runs(plan, all_runs(plan), {plan.runs.size() - 1}).size(), 20);
}

TEST(Schedule, KeepsTheRanksBusy) {
  const Plan plan = planned(
      "{seed: [0, 1, 2, 3, 4, 5, 6, 7], batch: [1, 2], layout: [{}, {tp: 2}, {sp: 2}, {ring: 2}, {tp: 4}]}");
  int work = 0;
  for (const lockstep::Run& run : plan.runs) work += run.cell.layout.ranks();
  for (const int ranks : {4, 8}) {
    EXPECT_LE(steps_of(plan, schedule(plan, all_runs(plan), ranks), ranks), 1.3 * work / ranks) << ranks;
  }
}

TEST(Schedule, IssuesTheNextReferenceBeforeThisOnesVariants) {
  const Plan plan = planned("{seed: [0, 1]}");
  std::vector<std::string> ids;
  for (const Assignment& each : schedule(plan, all_runs(plan), 1)) ids.push_back(plan.runs[each.run].id);
  EXPECT_THAT(ids,
              testing::ElementsAre("c/reference,seed=0,dtype=float32", "c/reference,seed=1,dtype=float32",
                                   "c/seed=0,dtype=float32,batch=1", "c/seed=1,dtype=float32,batch=1"));
}

}  // namespace
}  // namespace lockstep
