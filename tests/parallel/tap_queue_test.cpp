#include "taps/tap_queue.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "core/checksum.h"
#include "parallel/ranks.h"

namespace lockstep {
namespace {

AnnouncedTap::Piece announced_piece(int rank, const Array& values) {
  PieceLabel label{"tap", {0, 1}, {}, values.dtype(), values.shape()};
  label.hash = wide_checksum(values.bytes());
  return {rank, label, rank == world().rank() ? values : Array()};
}

// Rank r has `value_of(r)` in each of its elements.
template <typename ValueOf>
AnnouncedTap announced_with(int64_t elements, const ValueOf& value_of) {
  AnnouncedTap tap;
  for (int rank = 0; rank < kRanks; ++rank) {
    const Array values(DType::int32, {elements});
    std::ranges::fill(values.as<int32_t>(), value_of(rank));
    tap.pieces.push_back(announced_piece(rank, values));
  }
  return tap;
}

TEST(TapQueue, GivesEachRankOneLargeReplicatedTapToHoldAndCompare) {
  constexpr int64_t kElements = kTapBudgetBytes / 4;
  TapQueue queue(kRanks);
  for (int each = 0; each < kRanks; ++each) {
    EXPECT_FALSE(queue.is_full());
    queue.add({announced_with(kElements, [&](int /*rank*/) { return each; })});
  }
  EXPECT_TRUE(queue.is_full());
  EXPECT_THAT(queue.assignees(), testing::ElementsAre(3, 2, 1, 0));
  for (int each = 0; each < kRanks; ++each) {
    const bool is_held = queue.taps()[each].pieces[world().rank()].values.size() == kElements;
    EXPECT_EQ(is_held, queue.assignees()[each] == world().rank());
  }
}

TEST(TapQueue, IsFullOnceOneRankHoldsTwoTapsWorth) {
  TapQueue queue(kRanks);
  for (int each = 0; each < 2; ++each) {
    EXPECT_FALSE(queue.is_full());
    AnnouncedTap tap = announced_with(kTapBudgetBytes / 4, [&](int /*rank*/) { return each; });
    tap.pieces.resize(1);
    queue.add({tap});
  }
  EXPECT_TRUE(queue.is_full());
}

TEST(TapQueue, DeliversEqualBytesInEachRanksOwnShapeAndType) {
  for (const int64_t elements : {6, 0}) {
    const std::vector<Array> zeros{Array(DType::int32, {elements}), Array(DType::float32, {elements}),
                                   Array(DType::int32, {elements / 2, 2}),
                                   Array(DType::int32, {1, elements})};
    AnnouncedTap tap;
    for (int rank = 0; rank < kRanks; ++rank) {
      const Array& values = zeros.at(rank);
      std::ranges::fill(values.bytes(), std::byte{0});
      tap.pieces.push_back(announced_piece(rank, values));
    }
    TapQueue queue(kRanks);
    queue.add({tap});
    const auto delivered = deliver(run_group_of(kRanks), queue.taps(), std::vector{0}).at(0);
    EXPECT_EQ(delivered.size(), world().rank() == 0 ? kRanks : 0);
    for (const RankPiece& each : delivered) {
      EXPECT_EQ(each.piece.values.dtype(), zeros.at(each.rank).dtype());
      EXPECT_EQ(each.piece.values.shape(), zeros.at(each.rank).shape());
    }
  }
}

TEST(TapQueue, LeavesEveryRanksValuesWithinReachOfAnyRank) {
  const std::vector<std::vector<int32_t>> values{{7, 7, 7, 7}, {0, 1, 2, 3}, {7, 7, 7, 8},
                                                 {4, 4, 5, 5}, {7, 7, 7, 7}, {9, 6, 9, 6}};
  TapQueue queue(kRanks);
  for (const auto& own : values) queue.add({announced_with(3, [&](int rank) { return own[rank]; })});
  for (const std::vector<int>& to : {queue.assignees(), std::vector<int>(values.size())}) {
    const auto delivered = deliver(run_group_of(kRanks), queue.taps(), to);
    for (size_t tap = 0; tap < values.size(); ++tap) {
      std::vector<int32_t> arrived;
      for (const RankPiece& each : delivered[tap]) arrived.push_back(each.piece.values.as<int32_t>()[2]);
      EXPECT_EQ(arrived, to[tap] == world().rank() ? values[tap] : std::vector<int32_t>());
    }
  }
}

}  // namespace
}  // namespace lockstep
