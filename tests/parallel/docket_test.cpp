#include "execute/docket.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "core/checksum.h"
#include "parallel/ranks.h"

namespace lockstep {
namespace {

// Rank r has `value_of(r)` in each of its elements.
template <typename ValueOf>
AnnouncedTap announced_with(int64_t elements, const ValueOf& value_of) {
  AnnouncedTap tap;
  for (int rank = 0; rank < kRanks; ++rank) {
    const Array values(DType::int32, {elements});
    std::ranges::fill(values.as<int32_t>(), value_of(rank));
    PieceLabel label{"tap", {0, 1}, {}, values.dtype(), values.shape()};
    label.digest = wide_checksum(values.bytes());
    tap.pieces.push_back({rank, label, rank == world().rank() ? values : Array()});
  }
  return tap;
}

TEST(Docket, GivesEachRankOneLargeReplicatedTapToHoldAndJudge) {
  constexpr int64_t kElements = kTapBudgetBytes / 4;
  Docket docket(kRanks);
  for (int each = 0; each < kRanks; ++each) {
    EXPECT_FALSE(docket.is_full());
    docket.add({announced_with(kElements, [&](int /*rank*/) { return each; })});
  }
  EXPECT_TRUE(docket.is_full());
  EXPECT_THAT(docket.jurors(), testing::ElementsAre(3, 2, 1, 0));
  for (int each = 0; each < kRanks; ++each) {
    const bool is_held = docket.taps()[each].pieces[world().rank()].values.size() == kElements;
    EXPECT_EQ(is_held, docket.jurors()[each] == world().rank());
  }
}

TEST(Docket, LeavesEveryRanksValuesWithinReachOfAnyRank) {
  const std::vector<std::vector<int32_t>> values{{7, 7, 7, 7}, {0, 1, 2, 3}, {7, 7, 7, 8},
                                                 {4, 4, 5, 5}, {7, 7, 7, 7}, {9, 6, 9, 6}};
  Docket docket(kRanks);
  for (const auto& own : values) docket.add({announced_with(3, [&](int rank) { return own[rank]; })});
  for (const std::vector<int>& to : {docket.jurors(), std::vector<int>(values.size())}) {
    const auto delivered = deliver(team_of(kRanks), docket.taps(), to);
    for (size_t tap = 0; tap < values.size(); ++tap) {
      std::vector<int32_t> arrived;
      for (const RankPiece& each : delivered[tap]) arrived.push_back(each.piece.values.as<int32_t>()[2]);
      EXPECT_EQ(arrived, to[tap] == world().rank() ? values[tap] : std::vector<int32_t>());
    }
  }
}

}  // namespace
}  // namespace lockstep
