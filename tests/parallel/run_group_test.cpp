#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>

#include "parallel/mpi_call_sizes.h"
#include "parallel/ranks.h"
#include "taps/tap_exchange.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

TEST(RunGroup, SharesMessagesOfAnyLength) {
  RunGroup& group = run_group_of(kRanks);
  EXPECT_THAT(group.share(std::string(group.rank(), 'x')), ElementsAre("", "x", "xx", "xxx"));
}

TEST(RunGroup, SplitsMessagesThatAreTooLargeForOneCall) {
  RunGroup group(duplicate_world(4));
  const std::vector<std::string> texts{"first rank", "", "two", "the last rank"};
  take_largest_mpi_call();
  EXPECT_EQ(group.share(texts[group.rank()]), texts);

  const int peer = kRanks - 1 - group.rank();
  std::string sent = texts[group.rank()];
  std::string received(texts[peer].size(), '?');
  group.exchange({{peer, std::as_writable_bytes(std::span(sent))}},
                 {{peer, std::as_writable_bytes(std::span(received))}});
  EXPECT_EQ(received, texts[peer]);
  EXPECT_LE(take_largest_mpi_call(), 4U);
}

TEST(RunGroup, TellsTheOthersWhyOneGaveUpAndCanBeUsedAgain) {
  RunGroup& group = run_group_of(kRanks);
  if (group.rank() == 2) {
    EXPECT_TRUE(group.give_up("no memory", std::chrono::minutes(5)));
  } else {
    EXPECT_THAT([&] { group.share(""); }, testing::ThrowsMessage<PeerFailed>(testing::StrEq("no memory")));
  }
  EXPECT_THAT(group.share("on"), testing::Each("on"));
}

TEST(RunGroup, LeavesNoMessageQueuedForARankThatGaveUp) {
  RunGroup& group = run_group_of(kRanks);
  const auto pass_to_first = [&](std::byte value) {
    std::vector<RunGroup::Parcel> outgoing;
    std::vector<RunGroup::Parcel> incoming;
    if (group.rank() == 1) outgoing.push_back({0, {&value, 1}});
    if (group.rank() == 0) incoming.push_back({1, {&value, 1}});
    group.exchange(outgoing, incoming);
    return value;
  };
  if (group.rank() == 0) {
    EXPECT_TRUE(group.give_up("a bad tap", std::chrono::minutes(5)));
  } else {
    EXPECT_THROW(pass_to_first(std::byte{1}), PeerFailed);
  }
  EXPECT_EQ(pass_to_first(std::byte(group.rank() == 0 ? 0 : 2)), std::byte{2});
}

TEST(Mesh, PutsTpInnermost) {
  const Mesh mesh = mesh_of({.ring = 2, .tp = 2});
  EXPECT_EQ(mesh.index(Axis::tp), world().rank() % 2);
  EXPECT_EQ(mesh.index(Axis::ring), world().rank() / 2);
  EXPECT_EQ(mesh.index(Axis::sequence), world().rank() / 2);
}

TapPiece piece(const std::string& name, Range samples, int32_t value) {
  const Array values(DType::int32, {3});
  std::ranges::fill(values.as<int32_t>(), value);
  return {name, samples, {.sample_axis = 0, .shards = {{0, 3, {{0, 3}}}}}, values};
}

// "name@first sample: rank=value…" for each tap that rank 0 received.
struct Log {
  RunGroup& group;
  std::vector<std::string> lines;

  void operator()(const std::vector<AnnouncedTap>& taps) {
    deliver_to_first(group, taps, [&](size_t /*index*/, const auto& pieces) { add(pieces); });
  }

  void add(const std::vector<RankPiece>& pieces) {
    std::string line = fmt::format("{}@{}:", pieces[0].piece.name, pieces[0].piece.samples.begin);
    for (const auto& [rank, own] : pieces) {
      EXPECT_EQ(own.placement, piece("", {}, 0).placement);
      line += fmt::format(" {}={}", rank, own.values.as<int32_t>()[2]);
    }
    lines.push_back(line);
  }
};

TEST(TapExchange, DeliversEveryRanksPieceWhateverTheBudget) {
  RunGroup& group = run_group_of(kRanks);
  for (const size_t budget : {0, 20, 1000}) {
    Log log{group};
    TapExchange exchange(group, kRanks, {}, std::ref(log), budget);
    exchange.add(piece("replicated", {0, 1}, 7));
    exchange.add(piece("own", {0, 1}, group.rank()));
    exchange.add(piece("drifted", {0, 1}, group.rank() == 3 ? 8 : 7));
    exchange.finish_batch();
    if (group.rank() > 0) continue;
    EXPECT_THAT(log.lines, ElementsAre("replicated@0: 0=7 1=7 2=7 3=7", "own@0: 0=0 1=1 2=2 3=3",
                                       "drifted@0: 0=7 1=7 2=7 3=8"));
  }
}

TEST(TapExchange, KeepsForwardsApartAndReportsATapThatARankLacks) {
  RunGroup& group = run_group_of(kRanks);
  Log log{group};
  TapExchange exchange(group, 2, {}, std::ref(log), 0);
  const int64_t sample = group.rank() / 2;
  if (group.rank() == 3) exchange.add(piece("extra", {sample, sample + 1}, 9));
  exchange.add(piece("tap", {sample, sample + 1}, group.rank()));
  exchange.finish_batch();
  if (group.rank() == 0) {
    EXPECT_THAT(log.lines, ElementsAre("tap@0: 0=0 1=1", "tap@1: 2=2 3=3", "extra@1: 3=9"));
  }
}

}  // namespace
}  // namespace lockstep
