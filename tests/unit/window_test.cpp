#include "judge/window.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace lockstep {
namespace {

// Offers the taps `begin` to `end` of one forward, each as its number, and returns those that came due.
std::vector<int> offer_taps(Window<int>& window, TapOrigin origin, int begin, int end, int diverging = -1) {
  std::vector<int> due;
  for (int tap = begin; tap < end; ++tap)
    std::ranges::copy(window.offer(tap, origin, false, tap == diverging), std::back_inserter(due));
  return due;
}

TEST(Window, KeepsTwoTapsOnEachSideOfTheDivergence) {
  Window<int> window(StorageQuota::Keep::around_divergence, {});
  EXPECT_THAT(offer_taps(window, {}, 0, 10, 5), testing::ElementsAre(5, 4, 3, 6, 7));
  EXPECT_TRUE(window.close());
}

TEST(Window, KeepsEachDpForwardsOwnNeighboursHoweverTheirTapsMix) {
  Window<int> window(StorageQuota::Keep::around_divergence, {.dp = 2, .ulysses = 2});
  const TapOrigin first{.rank = 0, .first_sample = 0};
  const TapOrigin second{.rank = 2, .first_sample = 1};
  EXPECT_THAT(offer_taps(window, second, 100, 105), testing::IsEmpty());
  EXPECT_THAT(offer_taps(window, first, 0, 10, 5), testing::ElementsAre(5, 4, 3, 6, 7));
  EXPECT_THAT(offer_taps(window, second, 105, 106, 105), testing::ElementsAre(105, 104, 103));
  EXPECT_THAT(offer_taps(window, first, 10, 20), testing::IsEmpty());
  EXPECT_THAT(offer_taps(window, second, 106, 120), testing::ElementsAre(106, 107));
}

TEST(Window, DoesNotReachIntoTheBatchBeforeOrAfter) {
  Window<int> window(StorageQuota::Keep::around_divergence, {});
  EXPECT_THAT(offer_taps(window, {.first_sample = 0}, 0, 10), testing::IsEmpty());
  EXPECT_THAT(offer_taps(window, {.first_sample = 1}, 100, 101, 100), testing::ElementsAre(100));
  EXPECT_THAT(offer_taps(window, {.first_sample = 2}, 200, 210), testing::IsEmpty());
}

}  // namespace
}  // namespace lockstep
