#include "results/hang.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "core/error.h"
#include "explain/hang_table.h"
#include "launch/launch_state.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::Not;

Json place(int line) {
  return {{"file", "/code/net.py"},
          {"line", line},
          {"code", "step()"},
          {"callers", Json::array()},
          {"function", nullptr}};
}

Json call(const std::string& name, int line, const std::vector<int>& group = {0, 1}, const Json& sends = 16,
          const Json& receives = 16) {
  Json json{{"collective", name}, {"group", "g"}, {"group_ranks", group}, {"peer", nullptr}, {"sizes", "s"}};
  json["match"] = {{"sequence", Json(group).dump()},
                   {"members", group},
                   {"kind", name},
                   {"sends", sends},
                   {"receives", receives}};
  json.update(place(line));
  return json;
}

// From rank 0 to rank 1.
Json transfer(const std::string& name, int line, const Json& peer) {
  Json json = call(name, line);
  json["peer"] = peer;
  json["match"].update({{"kind", "transfer"}, {"sequence", peer.is_null() ? "any" : "0 to 1"}});
  if (peer.is_null()) json["match"]["members"] = Json::array({1});
  return json;
}

// A rank at `line`, which by default is waiting in its last call.
RankLog rank(std::vector<Json> calls, int line = 0, bool is_waiting = false, int ranks = 2) {
  std::map<std::string, int> numbers;
  for (Json& each : calls) each["number"] = ++numbers[each["match"]["sequence"].get<std::string>()];
  Json position = line == 0 ? place(calls.back()["line"]) : place(line);
  position.update({{"is_idle", false},
                   {"is_waiting", is_waiting || line == 0},
                   {"is_at_last_call", line == 0},
                   {"is_advancing", false}});
  return {"attn",
          {{"ranks", ranks},
           {"calls", calls},
           {"position", position},
           {"has_started", true},
           {"has_ended", false},
           {"has_dropped_calls", false}}};
}

std::string positions(const std::vector<RankLog>& logs) { return positions_text(describe_hang(logs)); }
std::string partings(const std::vector<RankLog>& logs) { return partings_text(describe_hang(logs)); }

TEST(Hang, NamesTheDifferentCollectivesThatRanksAreIn) {
  const std::vector logs{rank({call("barrier", 1), call("all_reduce", 2)}),
                         rank({call("barrier", 1), call("all_gather", 3)})};
  EXPECT_EQ(positions(logs),
            "rank 0 was in all_reduce after attn (s, group g of ranks 0, 1, at net.py:2); "
            "rank 1 was in all_gather after attn (s, group g of ranks 0, 1, at net.py:3)");
  EXPECT_EQ(partings(logs),
            "the ranks part at call 2 in group g of ranks 0, 1: rank 0 called all_reduce, rank 1 called "
            "all_gather");
}

TEST(Hang, SaysNoCollectiveOnlyOfARankThatCannotBeInOne) {
  const RankLog computing = rank({}, 9);
  EXPECT_EQ(
      positions({rank({call("all_reduce", 2)}, 5), computing}),
      "rank 0 was running or blocked after attn (at net.py:5), with an unmatched all_reduce (s, group g "
      "of ranks 0, 1, at net.py:2); rank 1 was in no collective after attn (at net.py:9)");
  EXPECT_THAT(positions({rank({}, 5, true), computing}), HasSubstr("rank 0 was waiting after attn"));
  RankLog mute = computing;
  mute.worker["position"] = nullptr;
  EXPECT_EQ(positions({mute, {}}),
            "rank 0 was at an unknown line after attn; rank 1 was silent (stopped, or its host is down)");
}

TEST(Hang, BlamesNoRankWhoseCallsAreUnknownOrStillComing) {
  const RankLog waiting = rank({call("all_reduce", 2)});
  RankLog other = rank({}, 9);
  EXPECT_THAT(partings({waiting, other}), HasSubstr("rank 1 had not made it"));
  EXPECT_EQ(partings({waiting, {}}), "");
  EXPECT_EQ(partings({waiting, rank({}, 9, false, 1)}), "");
  other.worker["position"]["is_advancing"] = true;
  EXPECT_EQ(partings({waiting, other}), "");
  EXPECT_THAT(positions({waiting, other}), HasSubstr("(at net.py:9), and still calling collectives"));
}

TEST(Hang, TakesADroppedCallForOneThatWasMade) {
  const std::vector calls{call("barrier", 1), call("all_reduce", 2)};
  RankLog forgetful = rank(calls);
  forgetful.worker["calls"].erase(0);
  EXPECT_EQ(partings({forgetful, rank(calls)}), "");
}

TEST(Hang, ComparesWhatOneRankSendsWithWhatTheOtherExpects) {
  const RankLog first = rank({call("all_to_all", 2, {0, 1}, {4, 8}, {4, 12})});
  EXPECT_EQ(partings({first, rank({call("all_to_all", 2, {0, 1}, {12, 20}, {8, 20})})}), "");
  const std::vector wrong{first, rank({call("all_to_all", 2, {0, 1}, {8, 20}, {12, 20})})};
  EXPECT_THAT(partings(wrong), HasSubstr("call 1 in group g of ranks 0, 1, with different sizes"));
  EXPECT_THAT(partings_text(describe_mismatch(wrong)), HasSubstr("called all_to_all (s, at net.py:2)"));
  EXPECT_TRUE(describe_mismatch({first, rank({}, 9)}).is_null());
}

TEST(Hang, FindsASkippedCallButNotTheBranchesOfAnIf) {
  const auto reduces = [](const std::vector<int>& lines) {
    std::vector<Json> calls;
    calls.reserve(lines.size());
    for (const int line : lines) calls.push_back(call("all_reduce", line));
    return rank(calls);
  };
  EXPECT_THAT(partings({reduces({1, 2, 3, 4}), reduces({1, 3, 4})}),
              testing::StartsWith("call 2 in group g of ranks 0, 1 comes from different lines"));
  EXPECT_THAT(partings({reduces({1, 3, 4}), reduces({2, 3})}), Not(HasSubstr("different lines")));
  EXPECT_THAT(partings({reduces({1, 2, 4}), reduces({2, 1})}), Not(HasSubstr("different lines")));
}

TEST(Hang, FollowsAChainOfGroupsToTheRankThatWaitsForNobody) {
  EXPECT_THAT(partings({rank({call("barrier", 1, {0, 1})}, 0, true, 3),
                        rank({call("all_reduce", 2, {1, 2})}, 0, true, 3), rank({}, 9, false, 3)}),
              HasSubstr("of ranks 1, 2: rank 1 called all_reduce, rank 2 had not made it"));
}

TEST(Hang, PairsSendsWithReceivesUnlessTheyAreFromAnyRank) {
  const RankLog sender = rank({transfer("send", 1, 1), transfer("send", 2, 1)});
  EXPECT_THAT(partings({sender, rank({transfer("recv", 3, 0)}, 9)}),
              HasSubstr("message 2 from rank 0 to rank 1 in group g of ranks 0, 1: rank 0 called send to"));
  EXPECT_EQ(partings({sender, rank({transfer("recv", 3, nullptr)}, 9)}), "");
}

TEST(Hang, SurvivesDamage) {
  RankLog damaged = rank({call("barrier", 1)});
  damaged.worker["calls"][0]["line"] = "one";
  EXPECT_TRUE(describe_hang({damaged, rank({}, 9)}).is_null());
  EXPECT_THROW(explain::hang_table({{"ranks", {1}}}), InputError);
}

TEST(Hang, WaitsForAWorkerThatWasAskedAndKeepsItsOwnRankNumbers) {
  LaunchState state({.ranks = 4, .slots = {{"run", 2, 2, 100, 10}}});
  state.apply(event::Started{"run"}, 0);
  state.apply(event::Loaded{"run"}, 0);
  state.apply(event::Overdue{2, "run", {"attn", "the tap exchange"}, rank({call("barrier", 1)}).worker}, 10);
  state.apply(event::Overdue{3, "run", {"attn", ""}, rank({}, 9).worker, true}, 10);
  EXPECT_THAT(state.hangs(12), testing::IsEmpty());
  state.apply(event::Overdue{3, "run", {"attn", ""}, rank({}, 9).worker}, 12);
  const Outcome outcome = state.hangs(12).at(0).outcome;
  EXPECT_THAT(outcome.reason, testing::StartsWith("it was still running after 10 s: rank 0 was in barrier"));
  EXPECT_THAT(outcome.reason, testing::EndsWith("rank 1 had not made it; rank 0 is rank 2 in the logs"));
  EXPECT_THAT(explain::hang_table(outcome.hang),
              HasSubstr("  rank 1: in no collective, after attn\n    at   net.py:9  step()\n"));
}

TEST(Hang, ARunThatStartsAgainHasTheLimitForLoadingAgain) {
  LaunchState state({.ranks = 1, .slots = {{"run", 0, 1, 100, 10}}});
  state.apply(event::Started{"run"}, 0);
  state.apply(event::Loaded{"run"}, 1);
  state.apply(event::Started{"run"}, 2);
  EXPECT_THAT(state.hangs(90), testing::IsEmpty());
  EXPECT_THAT(state.hangs(200).at(0).outcome.reason, testing::StartsWith("it was still loading after 100 s"));
}

TEST(Hang, TakesTheMessageOfAnAbortFromTheOutput) {
  EXPECT_EQ(abort_message("terminate called after throwing an instance of 'E'\n  what():  8 vs 4\nFatal\n"),
            "8 vs 4");
  EXPECT_EQ(abort_message("Segmentation fault\n"), "");
}

}  // namespace
}  // namespace lockstep
