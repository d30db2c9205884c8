#include "launch/allocation.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Environment job_on_five_nodes(Environment more) {
  more.insert({{"SLURM_JOB_ID", "7"}, {"SLURM_JOB_NODELIST", "n[1-5]"}, {"SLURM_JOB_NUM_NODES", "5"}});
  return more;
}

// "first rank+ranks@nodes" for each lane.
std::vector<std::string> lane_labels(int ranks, int widest, const Environment& environment) {
  std::vector<std::string> labels;
  for (const Lane& lane : lanes_of(ranks, widest, environment))
    labels.push_back(fmt::format("{}+{}@{}", lane.first_rank, lane.ranks, names_of(lane.nodes)));
  return labels;
}

// The expected names are what `scontrol show hostnames` prints.
TEST(Allocation, ExpandsHostLists) {
  EXPECT_THAT(expand_hosts("n[08-10,7],gpu-a"), ElementsAre("n08", "n09", "n10", "n7", "gpu-a"));
  EXPECT_THAT(expand_hosts("r[1-2]n[9-10]"), ElementsAre("r1n9", "r1n10", "r2n9", "r2n10"));
  for (const char* malformed : {"", "n[", "n[1-", "n[2-1]", "n[a]", "n[1", "n[0-2000000000]"})
    EXPECT_THAT(expand_hosts(malformed), IsEmpty()) << malformed;
}

TEST(Allocation, IsSplitIntoLanesOfWholeNodesThatHoldTheWidestRun) {
  const Environment job = job_on_five_nodes({{"SLURM_NTASKS", "18"}, {"SLURM_TASKS_PER_NODE", "4(x4),2"}});
  EXPECT_THAT(lane_labels(18, 2, job), ElementsAre("0+4@n1", "4+4@n2", "8+4@n3", "12+4@n4", "16+2@n5"));
  EXPECT_THAT(lane_labels(18, 8, job), ElementsAre("0+8@n1,n2", "8+10@n3,n4,n5"));
  EXPECT_THAT(lane_labels(18, 10, job), ElementsAre("0+18@n1,n2,n3,n4,n5"));
  EXPECT_THAT(lane_labels(6, 2, job), ElementsAre("0+4@n1", "4+2@n2"));
  EXPECT_THAT(lane_labels(19, 2, job), ElementsAre("0+19@n1,n2,n3,n4,n5"));
}

std::vector<int> ranks_on_nodes(int ranks, const Environment& job,
                                const std::vector<int>& counted_gpus = {}) {
  const Lane lane = lanes_of(ranks, ranks, job, counted_gpus).front();
  std::vector<int> counts;
  counts.reserve(lane.nodes.size());
  for (const SlurmNode& node : lane.nodes) counts.push_back(node.ranks);
  return counts;
}

TEST(Allocation, SpreadsExtraRanksInProportion) {
  const Environment job = job_on_five_nodes({{"SLURM_NTASKS", "18"}, {"SLURM_TASKS_PER_NODE", "4(x4),2"}});
  EXPECT_THAT(ranks_on_nodes(27, job), ElementsAre(6, 6, 6, 6, 3));
  EXPECT_THAT(ranks_on_nodes(19, job), ElementsAre(4, 4, 4, 4, 3));
}

TEST(Allocation, PutsRanksWhereTheGpusAreIfItHasOneForEachTask) {
  Environment job = job_on_five_nodes(
      {{"SLURM_NTASKS", "10"}, {"SLURM_TASKS_PER_NODE", "2,5,1(x3)"}, {"SLURM_GPUS_ON_NODE", "2"}});
  EXPECT_THAT(ranks_on_nodes(10, job), ElementsAre(2, 2, 2, 2, 2));
  EXPECT_TRUE(has_tasks_for(4, {{"n1", 2}, {"n2", 2}}, job));
  EXPECT_FALSE(has_tasks_for(2, {{"n3", 2}}, job));
  job["SLURM_GPUS_PER_TASK"] = "1";
  EXPECT_THAT(ranks_on_nodes(10, job), ElementsAre(2, 5, 1, 1, 1));
  job["SLURM_GPUS"] = "10";
  EXPECT_THAT(nodes_with_uncounted_gpus(job), IsEmpty());
  EXPECT_THAT(ranks_on_nodes(10, job), ElementsAre(2, 5, 1, 1, 1));
  EXPECT_TRUE(lanes_of(10, 2, job).front().is_indivisible);
}

TEST(Allocation, FollowsTheGpusInAShellOfOneTask) {
  const Environment shell =
      job_on_five_nodes({{"SLURM_NTASKS", "1"}, {"SLURM_TASKS_PER_NODE", "1"}, {"SLURM_GPUS_ON_NODE", "2"}});
  EXPECT_THAT(ranks_on_nodes(5, shell), ElementsAre(2, 2, 1));
}

TEST(Allocation, SplitsATotalOfGpusOnceTheyAreCounted) {
  const Environment job = job_on_five_nodes({{"SLURM_GPUS", "10"}, {"SLURM_GPUS_ON_NODE", "4"}});
  EXPECT_THAT(nodes_with_uncounted_gpus(job), testing::SizeIs(5));
  EXPECT_THAT(lanes_of(6, 2, job, {4, 1, 3, 1, 1}),
              ElementsAre(Lane{0, 4, {{"n1", 4, 4}}}, Lane{4, 2, {{"n2", 1, 1}, {"n3", 1, 3}}}));
}

TEST(Allocation, HasARankForEachGpuUnlessItAskedForTasks) {
  for (const Environment& gpus :
       {Environment{{"SLURM_GPUS_ON_NODE", "2"}}, Environment{{"SLURM_GPUS_PER_NODE", "h100:2"}}}) {
    const Environment job = job_on_five_nodes(gpus);
    EXPECT_EQ(allocated_ranks(job), std::nullopt);
    EXPECT_EQ(allocated_gpus(job), 10);
    EXPECT_THAT(lane_labels(10, 4, job), ElementsAre("0+4@n1,n2", "4+6@n3,n4,n5"));
  }
  EXPECT_EQ(allocated_ranks(job_on_five_nodes({{"SLURM_NTASKS_PER_NODE", "3"}})), 15);
  EXPECT_EQ(allocated_gpus({{"SLURM_GPUS_ON_NODE", "2"}}), 0);
}

TEST(Allocation, IsOneLaneIfItCannotBeSplit) {
  EXPECT_THAT(lane_labels(8, 2, {}), ElementsAre("0+8@"));
  EXPECT_THAT(lane_labels(8, 2, job_on_five_nodes({{"SLURM_NTASKS", "8"}, {"SLURM_TASKS_PER_NODE", "8"}})),
              ElementsAre("0+8@"));
  EXPECT_THAT(lanes_of(10, 2, job_on_five_nodes({{"SLURM_GPUS", "10"}, {"SLURM_GPUS_ON_NODE", "2"}})),
              ElementsAre(Lane{.ranks = 10, .is_indivisible = true}));
}

}  // namespace
}  // namespace lockstep
