#include "core/layout.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace lockstep {
namespace {

Layout layout_with_axes(const std::vector<NamedAxis>& axes) {
  Layout layout;
  for (const auto& [name, degree] : axes) layout.set_degree(name, degree);
  return layout;
}

TEST(LayoutAxes, AlwaysListsTheBuiltInAxesOutermostFirst) {
  EXPECT_EQ(layout_with_axes({{"tp", 4}, {"dp", 2}}).axes(),
            (std::vector<NamedAxis>{{"dp", 2}, {"ring", 1}, {"ulysses", 1}, {"sp", 1}, {"tp", 4}}));
  EXPECT_EQ(Layout().ranks(), 1);
}

TEST(LayoutAxes, TheLastAxisVariesFastest) {
  const Layout layout = layout_with_axes({{"dp", 2}, {"ring", 3}, {"ulysses", 5}, {"sp", 7}, {"tp", 4}});
  std::vector<int> strides;
  for (const NamedAxis& axis : layout.axes()) strides.push_back(layout.stride(axis.name));
  EXPECT_THAT(strides, testing::ElementsAre(420, 140, 28, 4, 1));
  EXPECT_EQ(layout.ranks(), 840);
  EXPECT_EQ(layout.batch_shards(), 2);
  EXPECT_EQ(layout.ranks_per_forward(), 420);
  EXPECT_EQ(layout.token_shards(), 105);
}

TEST(LayoutAxes, IndicesAndStridesReconstructEveryRank) {
  const Layout layout = layout_with_axes({{"dp", 2}, {"ep", 3}, {"ring", 2}, {"tp", 2}});
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    int sum = 0;
    for (const NamedAxis& axis : layout.axes())
      sum += layout.index_along(axis.name, rank) * layout.stride(axis.name);
    EXPECT_EQ(sum, rank);
  }
}

TEST(LayoutAxes, OtherAxesFollowDpInNameOrder) {
  const Layout layout = layout_with_axes({{"pp", 3}, {"tp", 2}, {"ep", 4}, {"dp", 2}});
  EXPECT_EQ(layout.axes(),
            (std::vector<NamedAxis>{
                {"dp", 2}, {"ep", 4}, {"pp", 3}, {"ring", 1}, {"ulysses", 1}, {"sp", 1}, {"tp", 2}}));
  EXPECT_EQ(layout.stride("ep"), 6);
  EXPECT_EQ(layout.ranks(), 48);
  EXPECT_EQ(layout.ranks_per_forward(), 24);
  EXPECT_EQ(layout.token_shards(), 1);
}

TEST(LayoutAxes, FsdpSplitsTheBatchOutsideTheRanksOfAForward) {
  const Layout layout = layout_with_axes({{"cfg", 2}, {"fsdp", 3}, {"tp", 2}, {"dp", 5}});
  EXPECT_EQ(layout.batch_shards(), 15);
  EXPECT_EQ(layout.ranks_per_forward(), 4);
  EXPECT_EQ(layout.stride("fsdp"), 4);
  EXPECT_EQ(layout.stride("cfg"), 2);
}

TEST(LayoutAxes, AMissingAxisHasDegreeOne) {
  const Layout layout = layout_with_axes({{"tp", 2}});
  EXPECT_EQ(layout.degree("ep"), 1);
  EXPECT_EQ(layout.index_along("ep", 1), 0);
}

TEST(LayoutAxes, SetDegreeWritesTheFieldOrReplacesTheOtherAxis) {
  const Layout layout = layout_with_axes({{"ulysses", 4}, {"ep", 2}, {"ep", 8}});
  EXPECT_EQ(layout, (Layout{.ulysses = 4, .other_axes = {{"ep", 8}}}));
  EXPECT_EQ(layout.degree("ulysses"), 4);
  EXPECT_EQ(layout.degree("ep"), 8);
}

TEST(LayoutAxes, EqualityIgnoresHowTheLayoutWasBuilt) {
  EXPECT_EQ(layout_with_axes({{"ep", 2}, {"pp", 3}}), layout_with_axes({{"pp", 3}, {"ep", 2}}));
  EXPECT_EQ(layout_with_axes({{"ep", 2}, {"ep", 1}}), Layout());
  EXPECT_NE(layout_with_axes({{"ep", 2}}), layout_with_axes({{"pp", 2}}));
  EXPECT_NE((Layout{.tp = 2, .tp_sequence = true}), (Layout{.tp = 2}));
  EXPECT_NE((Layout{.options = {{"mode", "a"}}}), Layout());
}

}  // namespace
}  // namespace lockstep
