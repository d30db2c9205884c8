#include "launch/launch_state.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "launch/launch_failure.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

using testing::IsEmpty;

// "left" and "right" run side by side, and then "wide". Each may load for 100 s and run for 10 s.
LaunchState launch_with(const std::vector<Event>& events) {
  LaunchState state(
      {.ranks = 4, .slots = {{"left", 0, 2, 100, 10}, {"right", 2, 2, 100, 10}, {"wide", 0, 4, 100, 10}}});
  for (const Event& event : events) state.apply(event, 0);
  return state;
}

event::Ended finished(const std::string& run) { return {run, Outcome::ended(Outcome::End::finished, "")}; }

std::string blamed(const LaunchState& state, const RunPaths& paths = {"/nowhere"}) {
  const auto crash = crash_in(state, paths);
  return crash ? crash->run + ": " + crash->outcome.reason : "nobody";
}

TEST(LaunchState, BlamesOnlyTheRunWhoseRankDiedFirst) {
  const LaunchState state =
      launch_with({event::Started{"left"}, event::Started{"right"}, event::Died{0, "n1", 6, 134, 2000},
                   event::Died{3, "n2", 9, 137, 1000}});
  EXPECT_EQ(blamed(state), "right: rank 3 on n2 was killed by signal 9 (SIGKILL)");
}

TEST(LaunchState, FollowsARunToTheRankThatTookIt) {
  const auto after_death_of = [](int rank) {
    LaunchState state({.ranks = 2, .slots = {{"moved", 0, 1, 100, 10}}});
    state.apply(event::Started{"moved", 1}, 0);
    state.apply(event::Died{rank, "n1", 9, 137, 1000}, 0);
    return blamed(state);
  };
  EXPECT_EQ(after_death_of(0), "nobody");
  EXPECT_EQ(after_death_of(1), "moved: rank 1 on n1 was killed by signal 9 (SIGKILL)");
}

TEST(LaunchState, BlamesARunThatIsWritingItsFileOnlyIfItsFirstRankDies) {
  const auto after_death_of = [](int rank) {
    return blamed(
        launch_with({event::Started{"left"}, event::Parted{"left"}, event::Died{rank, "n1", 9, 137, 1000}}));
  };
  EXPECT_EQ(after_death_of(0), "left: rank 0 on n1 was killed by signal 9 (SIGKILL)");
  EXPECT_EQ(after_death_of(1), "nobody");
}

TEST(LaunchState, BlamesNobodyForARankThatDiedBetweenRuns) {
  EXPECT_EQ(blamed(launch_with({event::Started{"left"}, event::Started{"right"}, finished("right"),
                                event::Died{2, "n2", 9, 137, 1000}})),
            "nobody");
}

TEST(LaunchState, QuotesTheLogSinceTheRunBeganWithoutItsBacktrace) {
  const ScratchFolder folder;
  folder.write("logs/rank-1.log",
               "== earlier\nold news\n== left\nout of memory\n[n1:42] [ 0] libc.so(+0x1)\n\n");
  EXPECT_EQ(blamed(launch_with({event::Started{"left"}, event::Died{1, "n1", 0, 7, 0}}), {folder.path()}),
            "left: rank 1 on n1 exited with status 7; logs/rank-1.log ends: == left | out of memory");
}

TEST(LaunchState, KeepsTheFirstEndWhicheverJournalIsReadFirst) {
  LaunchState state = launch_with({finished("left"), event::Started{"left"}});
  EXPECT_THAT(state.in_flight(), IsEmpty());
  EXPECT_FALSE(state.apply(finished("left"), 0));
  EXPECT_EQ(state.ended_count(), 1);
}

TEST(LaunchState, GivesLoadingAndForwardsALimitEach) {
  LaunchState state = launch_with({event::Started{"left"}});
  EXPECT_THAT(state.hangs(99), IsEmpty());
  ASSERT_EQ(state.hangs(102).size(), 1);
  EXPECT_THAT(state.hangs(102)[0].outcome.reason, testing::StartsWith("it was still loading after 100 s"));
  state.apply(event::Loaded{"left"}, 95);
  EXPECT_THAT(state.hangs(104), IsEmpty());
  EXPECT_EQ(state.hangs(107).size(), 1);
}

TEST(LaunchState, SaysWhereEachRankOfAHungRunIs) {
  const LaunchState state = launch_with(
      {event::Started{"wide"}, event::Loaded{"wide"}, event::Overdue{0, "wide", {"to_v", "all_to_all"}},
       event::Overdue{1, "wide", {"to_k", ""}}, event::Overdue{3, "wide", {"to_v", "all_to_all"}}});
  ASSERT_EQ(state.hangs(12).size(), 1);
  EXPECT_EQ(state.hangs(12)[0].outcome.end, Outcome::End::timeout);
  EXPECT_EQ(state.hangs(12)[0].outcome.reason,
            "it was still running after 10 s: ranks 0, 3 were in all_to_all after to_v; rank 1 was in no "
            "collective after to_k; rank 2 was silent (stopped, or its host is down)");
}

TEST(LaunchState, CountsRanksAcrossTheLaunchesThatRunSideBySide) {
  const ScratchFolder folder;
  folder.write("logs/rank-9.log", "out of memory\n");
  LaunchState state({.ranks = 2, .slots = {{"run", 0, 2, 100, 10}}, .first_rank = 8});
  state.apply(event::Started{"run"}, 0);
  EXPECT_THAT(state.hangs(200).at(0).outcome.reason, testing::HasSubstr("ranks 8, 9 were silent"));
  state.apply(event::Died{1, "n2", 0, 7, 0}, 0);
  EXPECT_EQ(blamed(state, {folder.path()}),
            "run: rank 9 on n2 exited with status 7; logs/rank-9.log ends: out of memory");
}

TEST(LaunchState, StallsOnlyWhileNothingRuns) {
  LaunchState state = launch_with({event::Joined{0}, event::Joined{1}, event::Joined{2}});
  EXPECT_FALSE(state.is_stalled(300));
  EXPECT_TRUE(state.is_stalled(700));
  state.apply(event::Joined{3}, 0);
  EXPECT_TRUE(state.is_stalled(300));
  state.apply(event::Started{"left"}, 0);
  EXPECT_FALSE(state.is_stalled(700));
}

}  // namespace
}  // namespace lockstep
